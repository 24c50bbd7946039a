"""A graph, whose stock loader is its `tf.train.Saver`."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING

from tfinspect.core.errors import RefusedError
from tfinspect.core.model import Role, Variable
from tfinspect.core.tensors import Array, TensorInfo, box_index, box_shape, fits, whole
from tfinspect.core.words import shape_text, some
from tfinspect.dataflow.describe import Graph
from tfinspect.dataflow.saver import Request
from tfinspect.formats import slices
from tfinspect.restoring.report import Failure, Finding
from tfinspect.restoring.saved import Saved
from tfinspect.restoring.targets.base import Prediction, Target

if TYPE_CHECKING:
    from tfinspect.formats.bundle_writer import BundleWriter
    from tfinspect.restoring.diagnosis import Diagnosis
    from tfinspect.restoring.repair import Repair


class SaverTarget(Target):
    loader = "Saver.restore"

    def __init__(self, graph: Graph) -> None:
        self.graph, self.model = graph, graph.model

    def predict(self, saved: Saved) -> Prediction:
        prediction = Prediction()
        assigning: list[Failure] = []  # every read comes before the assignments
        if saved.store.is_keras:
            return Prediction(failures=[Failure("DataLossError", "it reads TensorFlow checkpoints only")])
        for request in self._requests_for(saved):
            info = saved.store.infos.get(request.key)
            if info is None:
                prediction.failures.append(Failure("NotFoundError", f"key {request.key} is not in the checkpoint"))
                continue
            prediction.failures += _read_failures(request, info)
            if request.variable is None:
                prediction.also_read.append(request.key)
            else:
                prediction.loads[request.variable] = request.key
                assigning += self._assign_failures(request, info)
        prediction.failures.sort(key=lambda failure: failure.error != "NotFoundError")
        prediction.failures += assigning
        return prediction

    def _requests_for(self, saved: Saved) -> list[Request]:
        """Given an object checkpoint, a Saver that misses a key tries again by the names that the variables had."""
        requests = self.graph.requests
        if saved.objects is None or all(request.key in saved.store for request in requests):
            return requests
        keys = {node.full_name: node.key for node in saved.objects.nodes if node.key}
        return [request._replace(key=keys.get(request.key, request.key)) for request in requests]

    def explain(self, diagnosis: "Diagnosis") -> Iterator[Finding]:
        declared = diagnosis.matching.declared_new
        if skipped := [
            each.name
            for each in diagnosis.variables
            if each.role == Role.WEIGHT and not each.stored_keys and each.name not in declared
        ]:
            yield Finding(
                "left_out", f"The model's Saver leaves out {some(skipped)}: it has a var_list, or was made too early."
            )

    def _assign_failures(self, request: Request, info: TensorInfo) -> Iterator[Failure]:
        variable = self.model.variables.get(request.variable or "")
        if variable is None or variable.shape is None or request.full_shape is not None:
            return
        if request.reshapes:
            refused = math.prod(variable.shape) != math.prod(info.shape)
        else:
            refused = request.checks_shape and not fits(variable.shape, info.shape)
        if refused:
            shapes = f"{shape_text(variable.shape)} but {request.key} was saved as {shape_text(info.shape)}"
            yield Failure("InvalidArgumentError", f"{variable.name} is {shapes}")

    def write(self, repair: "Repair", out: str, overwrite: bool) -> tuple[str, list[str]]:
        from tfinspect.formats.checkpoint_writer import checkpoint_prefix, writing_checkpoint

        self._require_restorable(repair)
        by_key = defaultdict(list)
        for request in self.graph.requests:
            by_key[request.key].append(request)
        holders = {part.name: each for each in repair.variables for part in each.parts} | repair.model.variables
        prefix = checkpoint_prefix(out)
        with writing_checkpoint(prefix, repair.inputs, overwrite, self.graph.meta.SerializeToString()) as (
            writer,
            files,
        ):
            initial = self._initial_values([each for each in repair.fresh if each.key or each.parts])
            for key, requests in by_key.items():
                if requests[0].variable in holders:
                    _write_variable(writer, repair, holders[requests[0].variable], requests, initial)
                elif key in repair.store:
                    writer.add(key, repair.store.infos[key].dtype, repair.store[key])
                else:
                    raise RefusedError(
                        f"The Saver also reads {key}, a table or iterator that {repair.store.path} lacks."
                    )
        return prefix, files

    def _require_restorable(self, repair: "Repair") -> None:
        left_out = [
            each.name
            for each in repair.variables
            if each.role == Role.WEIGHT and each.name in repair.sources and not (each.key or each.parts)
        ]
        if left_out:
            raise RefusedError(
                f"The model's Saver leaves out {some(left_out)}, so no checkpoint can fill that. Print a var_list that "
                "does with --code, or declare with --new what is meant to start afresh."
            )
        wanted: dict[str, Variable | None] = {}
        for each in repair.variables:
            if each.key and wanted.setdefault(each.key, repair.sources.get(each.name)) != repair.sources.get(each.name):
                raise RefusedError(f"The model's Saver reads {each.key} into several variables. Give each its own key.")

    def _initial_values(self, variables: list[Variable]) -> "dict[str, Array]":
        from tfinspect.restoring.initial import initial_values

        return initial_values(self.graph, variables) if variables else {}


def _read_failures(request: Request, info: TensorInfo) -> Iterator[Failure]:
    if info.dtype != request.dtype:
        yield Failure("InvalidArgumentError", f"{request.key} was saved as {info.dtype} but is read as {request.dtype}")
    elif request.full_shape is not None and request.full_shape != info.shape:
        shapes = f"{shape_text(request.full_shape)} but was saved as {shape_text(info.shape)}"
        yield Failure("InvalidArgumentError", f"the partitioned {request.key} is {shapes}")
    elif info.dtype not in slices.RECUTTABLE:
        wanted = whole(info.shape) if request.full_shape is None else slices.resolve(request.extents, info.shape)
        if wanted not in (info.slices or [whole(info.shape)]):
            yield Failure(
                "InvalidArgumentError", f"{request.key} is {info.dtype}, which TensorFlow cannot re-partition"
            )


def _write_variable(
    writer: "BundleWriter", repair: "Repair", variable: Variable, requests: list[Request], initial: "dict[str, Array]"
) -> None:
    key, dtype = requests[0].key, variable.dtype
    pieces = [request.extents for request in requests if request.full_shape is not None]
    needs_pieces = dtype not in slices.RECUTTABLE and any(
        box_shape(slices.resolve(piece, variable.shape or ())) != variable.shape for piece in pieces
    )
    own_part = next((part for part in variable.parts if part.key == key and not pieces), None)
    if not needs_pieces and not own_part and (stored := repair.stored_as_is(variable)):
        writer.add_chunks(key, repair.store.infos[stored].shape, dtype, repair.store.chunks(stored))
        return
    value = repair.value(variable) if variable.name in repair.sources else initial[variable.name]
    if needs_pieces:
        writer.add_sliced(key, dtype, value, pieces)
    else:
        writer.add(key, dtype, value[box_index(own_part.box)] if own_part else value)
