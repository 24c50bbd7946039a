"""Mistakes that a graph shows, each with its place and its cure."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from tfinspect.core.findings import Problem
from tfinspect.core.model import Model, Role
from tfinspect.core.names import Names, split_counter
from tfinspect.core.wiring import KERNEL, reachable
from tfinspect.core.words import count, shape_text, size_text, some
from tfinspect.dataflow import ops
from tfinspect.dataflow.describe import Graph
from tfinspect.dataflow.flat import FlatGraph, dataflow_order
from tfinspect.dataflow.forward import constant_digest
from tfinspect.dataflow.idioms import Simplified

HUGE_CONSTANT = 1_000_000  # bytes
_PILE = 5  # copies of one result; a few come about in many harmless ways
_LOGIT_LOSSES = frozenset({"SoftmaxCrossEntropyWithLogits", "SparseSoftmaxCrossEntropyWithLogits"})
_DOUBLE_SOFTMAX = "Give the loss the logits, and keep the softmax for predictions only."


def model_mistakes(model: Model) -> Iterator[Problem]:
    """Those that show in the variables and the wiring, whatever the format."""
    names = Names(model.variables, model.default_names)
    yield from _built_twice(model, names)
    yield from _look_alikes(model, names)
    yield from _stacked_linear(model)


def graph_mistakes(graph: Graph, built_twice: bool) -> Iterator[Problem]:
    flat, backward = graph.flat, graph.backward
    yield from _piled_up(flat, backward)
    for node in sorted(set(flat.nodes_of(_LOGIT_LOSSES | {"Log"})) - backward):
        if flat.inputs[node] and flat.ops[softmax := flat.origin(flat.inputs[node][0])] == "Softmax":
            if flat.ops[node] == "Log":
                text = (
                    f"It takes the log of {flat.names[softmax]} unclipped. A probability that rounds to 0 makes "
                    "every weight NaN."
                )
                yield Problem(
                    "log_of_softmax",
                    flat.names[node],
                    text,
                    "Use softmax_cross_entropy_with_logits or log_softmax on the logits.",
                )
            else:
                text = (
                    f"It expects logits and gets {flat.names[softmax]}, so softmax is applied twice and gradients "
                    "shrink."
                )
                yield Problem("softmax_twice", flat.names[node], text, _DOUBLE_SOFTMAX)
    yield from _fixed_dropout(graph)
    yield from _neglected(graph, built_twice)
    if graph.variable_nodes:  # in a frozen graph the constants are the weights
        yield from huge_constants(flat)


def keras_mistakes(model: Model, config: Any, training_config: str) -> Iterator[Problem]:
    last = model.wiring.steps[-1] if model.wiring and model.wiring.steps else None
    if last and last.op == "Softmax" and '"from_logits": true' in training_config:
        yield Problem(
            "softmax_twice",
            "the output",
            "The model ends in a softmax, and its loss has from_logits=True.",
            _DOUBLE_SOFTMAX,
        )
    for layer in config.get("config", {}).get("layers", []) if isinstance(config.get("config"), dict) else []:
        if "Dropout" in str(layer.get("class_name")) and '"training": true' in json.dumps(layer.get("inbound_nodes")):
            yield _always_dropping(str(layer.get("name")), "Call the layer without training=True.")


def _always_dropping(place: str, cure: str) -> Problem:
    return Problem("fixed_dropout", place, "This dropout cannot be switched off, so predictions are random too.", cure)


def _look_alikes(model: Model, names: Names) -> Iterator[Problem]:
    groups = defaultdict(list)
    for each in model.in_dataflow_order():
        if each.role == Role.WEIGHT and names.is_generated(each.name):
            groups[names.stem(each.name), each.shape].append(each.name)
    if alike := [(shape, members) for (_, shape), members in groups.items() if len(members) > 1]:
        shape, members = alike[0]
        others = f" So do {count(sum(len(each) for _, each in alike[1:]), 'more weight')}, in other shapes." * (
            len(alike) > 1
        )
        text = (
            f"{some(members)} share the shape {shape_text(shape)} and have generated names.{others} Creating them "
            "in another order swaps their saved values silently."
        )
        yield Problem("generated_names", members[0], text, "Give each variable or layer a name.")


def _built_twice(model: Model, names: Names) -> Iterator[Problem]:
    """Two sets of weights with the same generated names and shapes, which never meet in the computation."""
    wiring = model.wiring
    if wiring is None:
        return
    inside = wiring.downstream(wiring.weighted)
    neighbours = [
        [other for other in (*before, *after) if other in inside]
        for before, after in zip(wiring.producers, wiring.consumers, strict=True)
    ]
    copies, seen = [[name for name, each in model.variables.items() if each.idle and name not in wiring.uses]], set()
    for first in (index for index in wiring.weighted if index not in seen):
        seen |= (piece := reachable([first], neighbours))
        copies.append(
            list(
                dict.fromkeys(
                    name
                    for index in sorted(piece)
                    for _, name in wiring.steps[index].weights
                    if name in model.variables
                )
            )
        )
    alike = defaultdict(list)
    for copy in (copy for copy in copies if len(copy) > 1 and not (model.variables[copy[0]].aliases and len(copy) < 3)):
        alike[frozenset(Counter((names.stem(name), model.variables[name].shape) for name in copy).items())].append(
            copy[0]
        )
    for firsts in alike.values():
        inputs = [wiring.upstream(step for step, _ in wiring.uses.get(name, ())) for name in set(firsts)]
        if len(inputs) > 1 and (inputs[0].isdisjoint(inputs[1]) or any(model.variables[name].idle for name in firsts)):
            text = (
                f"The model is in the graph {len(firsts)} times, starting at {some(firsts)}. Its checkpoints will "
                "not fit a graph that has it once."
            )
            yield Problem(
                "built_twice",
                firsts[1],
                text,
                "Call tf.reset_default_graph() before building, or build once and reuse it.",
            )


def _stacked_linear(model: Model) -> Iterator[Problem]:
    wiring = model.wiring
    for index in wiring.weighted if wiring else ():
        assert wiring
        step, users = wiring.steps[index], [wiring.steps[user] for user in wiring.consumers[index]]
        if step.weights[0][0] == KERNEL and not step.activation and len(users) == 1 and index in wiring.layer_titles:
            (user,) = users
            if (
                user.op == step.op
                and user.op in ("MatMul", "Conv2D", "Conv3D")
                and user.weights
                and user.weights[0][0] == KERNEL
            ):
                text = (
                    f"It feeds {user.weights[0][1]} with no activation in between, so the two layers are one "
                    "linear map."
                )
                yield Problem(
                    "stacked_linear",
                    step.weights[0][1],
                    text,
                    "Put a nonlinearity between them, unless a factorization is meant.",
                )


def _piled_up(flat: FlatGraph, backward: set[int]) -> Iterator[Problem]:
    """Many copies of one result that nothing uses."""
    waited_for = {node for nodes in flat.controls.values() for node in nodes}
    needs = [[*sources, *flat.controls.get(node, ())] for node, sources in enumerate(flat.inputs)]
    digests: dict[int, int] = {}
    for node in dataflow_order(range(len(flat)), needs, flat.ops):
        op = flat.ops[node]
        sources = (
            needs[node][:1]
            if op in ops.UPDATES and flat.ops[needs[node][-1] if needs[node] else node] == "Const"
            else needs[node]
        )
        own = (
            constant_digest(flat, node)
            if op == "Const"
            else node
            if not sources and op not in ops.RANDOM
            else flat.output_number.get(node)
        )
        digests[node] = hash((op, own, *(digests.get(source) for source in sources)))
    piles = defaultdict(list)
    for name, node in flat.index.items():
        is_result = needs[node] and not flat.consumers[node] and node not in waited_for and node not in backward
        if (
            is_result
            and flat.ops[node] not in ops.SHAPE_ONLY | {"Identity"}
            and not all(flat.ops[source] == "Const" for source in needs[node])
        ):
            piles[digests[node], tuple(split_counter(part)[0] for part in name.split("/"))].append(name)
    if found := sorted((names for names in piles.values() if len(names) >= _PILE), key=len, reverse=True):
        text = (
            f"{some(found[0], 2)} all compute the same. Ops that are built inside the training loop pile up, and "
            "slow every step."
        )
        yield Problem(
            "piled_up",
            found[0][0],
            text,
            "Build them once before the loop. graph.finalize() makes any later op an error.",
        )


def _fixed_dropout(graph: Graph) -> Iterator[Problem]:
    flat = graph.flat
    if "local_init_op" in graph.meta.collection_def:  # an Estimator builds another graph for predictions
        return
    values = [
        [] if op in ops.SHAPE_ONLY or op in ops.RANDOM else sources
        for op, sources in zip(flat.ops, flat.inputs, strict=True)
    ]
    copies = [consumers if flat.ops[node] in ops.COPIES else [] for node, consumers in enumerate(flat.consumers)]
    fixed = []
    for node, threshold in sorted(Simplified(flat, graph.backward).dropouts.items()):
        fed = any(
            flat.ops[source].startswith("Placeholder") or flat.ops[source] in ops.VARIABLES | {"Merge"}
            for source in reachable([threshold], values)
        )
        optional = any(
            flat.ops[user] in ("Merge", "Select", "SelectV2") for user in reachable(flat.consumers[node], copies)
        )
        fixed += [flat.names[node]] * (not fed and not optional)
    if fixed:
        yield _always_dropping(some(fixed, 2), "Feed its rate through a placeholder whose default turns it off.")


def _neglected(graph: Graph, built_twice: bool) -> Iterator[Problem]:
    weights = [each for each in graph.model.in_dataflow_order() if each.role == Role.WEIGHT and each.trainable]
    knows_trainable = "trainable_variables" in graph.meta.collection_def
    untrained = [each.name for each in weights if each.name not in graph.trained and not (built_twice and each.idle)]
    if graph.trained and knows_trainable and untrained:
        text = f"No gradient reaches {some(untrained)}, although trainable."
        yield Problem(
            "no_gradient",
            untrained[0],
            text,
            "Connect it to the loss or add it to the optimizer's var_list. If it is meant to stay fixed, pass "
            "trainable=False.",
        )
    if (
        graph.has_saver
        and not graph.meta.object_graph_def.nodes
        and (
            unsaved := [
                each.name
                for each in weights
                if not each.stored_keys and (knows_trainable or each.name in graph.trained)
            ]
        )
    ):
        text = f"The Saver leaves out {some(unsaved)}, so training it is lost at each restore."
        yield Problem(
            "not_saved", unsaved[0], text, "Create the Saver after the last variable, and without a var_list."
        )


def huge_constants(flat: FlatGraph) -> Iterator[Problem]:
    sizes = {flat.names[node]: flat.protos[node].ByteSize() for node in flat.nodes_of(frozenset({"Const"}))}
    if huge := sorted(
        (name for name, size in sizes.items() if size >= HUGE_CONSTANT), key=sizes.__getitem__, reverse=True
    ):
        listed = some([f"{name} ({size_text(sizes[name])})" for name in huge])
        text = f"Constants are copied into every .meta and event file: {listed}."
        yield Problem(
            "huge_constant", huge[0], text, "Feed large data, and large initial values, through a placeholder."
        )
