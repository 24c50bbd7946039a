"""A model's layers as one would write them again: under their usual names, with settings, shapes and inputs."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfinspect.frameworks.graphs import ops
from tfinspect.inspection.graphs.composites import Composite, find_composites
from tfinspect.inspection.graphs.keras_settings import telling_settings
from tfinspect.inspection.graphs.model_file import ModelFile
from tfinspect.model.graph import OUTPUT, Node
from tfinspect.model.names import scope_and_leaf, without_calls
from tfinspect.model.tensors import Shape
from tfinspect.model.wiring import KERNEL, Step
from tfinspect.model.words import shape_text, sizes_text

_USUAL_NAMES = {
    "Placeholder": "Input",
    "InputLayer": "Input",
    "BatchNorm": "BatchNormalization",
    "MaxPool": "MaxPooling2D",
    "AvgPool": "AveragePooling2D",
    "MaxPool3D": "MaxPooling3D",
    "AvgPool3D": "AveragePooling3D",
    "Concat": "Concatenate",
    **dict.fromkeys(["BlockLSTM", "BlockLSTMV2", "LSTMBlockCell"], "LSTM"),
    "GRUBlockCell": "GRU",
}
_WITH_WEIGHTS = {"MatMul": "Dense", "Einsum": "EinsumDense", "Gather": "Embedding"}
_ARITHMETIC = frozenset("Add Sub Mul Div Maximum Minimum Pow".split())
_STRUCTURAL = ("Pool", "Softmax", "Concat", "Add", "Mul", "Mean", "Pad", "Resize", "Placeholder", "CrossEntropy", "LRN")
_NO_DATA = (ops.LOOP, ops.BATCH_NORM)
_UNSAID = {("strides", "1"), ("dilation_rate", "1")}


class Layer(NamedTuple):
    number: int
    name: str
    op: str  # its usual name, such as `Dense` or `LSTM`, or else its op
    activation: str
    shape: Shape | None  # of its result
    inputs: tuple[int, ...]  # the numbers of the layers that feed it
    variables: dict[str, Shape | None]
    settings: dict[str, str]
    is_minor: bool  # plain arithmetic or plumbing, which is shown only when asked for


def layers_of(file: ModelFile, shapes: Mapping[int, Shape]) -> list[Layer]:
    return _keras_layers(file, shapes) if file.keras else _GraphLayers(file, shapes).layers()


def _keras_layers(file: ModelFile, shapes: Mapping[int, Shape]) -> list[Layer]:
    layers = []
    for number, node in file.graph.nodes.items():
        if node.op == OUTPUT:  # these and the nodes for shared weights come last
            break
        activation = node.settings.get("activation", "")
        layers.append(
            Layer(
                number=number,
                name=node.name,
                op=_USUAL_NAMES.get(node.op, node.op),
                activation="" if activation == "linear" or "recurrent_activation" in node.settings else activation,
                shape=shapes.get(number),
                inputs=tuple(source for port, source in node.inputs if port != "weights"),
                variables={name: file.model.variables[name].shape for name in node.parameters},
                settings=telling_settings(node),
                is_minor=node.op == "Result",
            )
        )
    return layers


class _GraphLayers:
    def __init__(self, file: ModelFile, shapes: Mapping[int, Shape]) -> None:
        self._file, self._shapes = file, shapes
        self._wiring, self._steps, self._nodes = file.wiring, file.wiring.steps, file.graph.nodes
        self._after_weights = self._wiring.downstream(self._wiring.weighted)
        sources = [index for index, step in enumerate(self._steps) if not step.inputs and step.op not in _NO_DATA]
        self._computed = self._wiring.downstream(sources) | self._after_weights
        self._before_weights = self._wiring.upstream(self._wiring.weighted)

    def layers(self) -> list[Layer]:
        composites = find_composites(self._file.model, self._wiring, self._file.graph)
        at = {self._place_of(composite): composite for composite in composites}
        home = {index: last for last, composite in at.items() for index in composite.steps}
        shown = [index for index in range(len(self._steps)) if home.get(index, index) == index and self._is_used(index)]
        numbers = {index: number for number, index in enumerate(shown)}
        layers = []
        for index in shown:
            members = sorted(at[index].steps) if index in at else [index]
            sources = (home.get(source, source) for each in members for source in self._wiring.producers[each])
            inputs = [numbers[source] for source in sources if source != index and source in numbers]
            layer = self._composite(at[index], members) if index in at else self._plain(index)
            layers.append(
                layer._replace(number=numbers[index], inputs=tuple(dict.fromkeys(inputs) if index in at else inputs))
            )
        return layers

    def _place_of(self, composite: Composite) -> int:
        """At its last step with weights. A cell stands at its first, since a loop's body may be listed late."""
        steps = [index for index in composite.steps if self._steps[index].weights] or composite.steps
        return min(steps) if "units" in composite.settings else max(steps)

    def _is_used(self, index: int) -> bool:
        """Not a loop's counter, nor the second mode of a batch norm, which is left with neither inputs nor weights."""
        return index in self._computed

    def _variables(self, members: Sequence[int]) -> dict[str, Shape | None]:
        variables = self._file.model.variables
        names = (name for index in members for _, name in self._steps[index].weights)
        return {name: variables[name].shape for name in names if name in variables}

    def _name(self, variables: Mapping[str, object], step: Step) -> str:
        """The scope that its weights share, or else its op's name."""
        scopes = [scope_and_leaf(name)[0].split("/") for name in variables]
        return "/".join(os.path.commonprefix(scopes)) or without_calls(step.names[0] if step.names else "")

    def _composite(self, composite: Composite, members: Sequence[int]) -> Layer:
        variables, last = self._variables(members), self._steps[members[-1]]
        is_recurrent = "units" in composite.settings
        return Layer(
            number=0,
            name=self._name(variables, self._steps[members[0]]),
            op=composite.kind,
            activation="" if is_recurrent else last.activation.lower(),
            shape=self._shape_reaching_next_layer(members) if is_recurrent else self._shapes.get(last.nodes[-1]),
            inputs=(),
            variables=variables,
            settings=composite.settings,
            is_minor=False,
        )

    def _shape_reaching_next_layer(self, members: Sequence[int]) -> Shape | None:
        """A cell's own steps give one time step. What it gives as a layer shows where that is taken."""
        later = sorted(self._wiring.downstream(members) - self._wiring.upstream(members))
        taker = next((index for index in later if self._is_structural(index) and self._steps[index].op != "Add"), None)
        if taker is None or len(self._wiring.producers[taker]) != 1:
            return None
        source = self._wiring.producers[taker][0]
        return self._shapes.get(self._steps[source].nodes[-1])

    def _is_structural(self, index: int) -> bool:
        step = self._steps[index]
        if step.op in ("Add", "Mul") and not step.weights:
            return len(step.inputs) > 1 and index in self._before_weights
        if step.op in ("Mean", "Max", "Sum"):
            return index in self._before_weights and step.nodes[0] not in self._file.graph.training
        return bool(step.weights) or any(word in step.op for word in _STRUCTURAL)

    def _plain(self, index: int) -> Layer:
        step, variables = self._steps[index], self._variables([index])
        node = self._nodes.get(step.nodes[0])
        settings = {name: value for name, value in step.settings.items() if (name, value) not in _UNSAID}
        op, shape = _USUAL_NAMES.get(step.op, step.op), self._shapes.get(step.nodes[-1])
        if step.weights and step.weights[0][0] in (KERNEL, "embeddings") and variables:
            kernel = variables.get(step.weights[0][1]) or ()
            op = "EinsumDense" if op == "MatMul" and len(kernel) > 2 else _WITH_WEIGHTS.get(op, op)
            settings = _kernel_settings(op, kernel, step) | settings
        elif node is not None and step.op != ops.BATCH_NORM and "padding" not in settings:
            settings = _constant_operands(node)
        is_one_dimensional = op.endswith("2D") and node is not None and self._is_one_dimensional(node)
        if step.is_layer and not is_one_dimensional:
            settings |= self._reshaped_input(index)
        if is_one_dimensional:
            op = op.replace("2D", "1D")
            if shape and len(shape) == 4 and 1 in shape[1:3]:
                shape = (shape[0], shape[2] if shape[1] == 1 else shape[1], shape[3])
        is_preprocessing = index not in self._after_weights and step.op in _ARITHMETIC and bool(settings)
        is_minor = not self._is_structural(index) and not (is_preprocessing and index in self._before_weights)
        name = self._name(variables, step)
        return Layer(0, name, op, step.activation.lower(), shape, (), variables, settings, is_minor)

    def _reshaped_input(self, index: int) -> dict[str, str]:
        """A reshape is no step, so it shows as the shape that a layer gets."""
        sources, node = self._wiring.producers[index], self._nodes.get(self._steps[index].nodes[0])
        if len(sources) != 1 or node is None or not node.inputs or self._nodes[node.inputs[0][1]].op != "Reshape":
            return {}
        given, taken = self._shapes.get(self._steps[sources[0]].nodes[-1]), self._shapes.get(node.inputs[0][1])
        return {"input_shape": shape_text(taken)} if taken and taken != given else {}

    def _is_one_dimensional(self, node: Node) -> bool:
        """TensorFlow runs such a layer in two dimensions, on an input with one more axis."""
        return bool(node.inputs) and self._nodes[node.inputs[0][1]].op == "ExpandDims"


def _kernel_settings(op: str, shape: Shape, step: Step) -> dict[str, str]:
    if len(shape) < 2:
        return {}
    if op == "Dense":
        settings = {"units": str(shape[0] if step.transposed else shape[-1])}
    elif op == "Embedding":
        return {"input_dim": str(shape[0]), "output_dim": str(shape[-1])}
    elif "Conv" in op:
        settings = {} if op.startswith("Depthwise") else {"filters": str(shape[-2 if op.endswith("Transpose") else -1])}
        settings["kernel_size"] = sizes_text(shape[:-2])
    else:
        return {}
    if step.channels_first:
        settings["data_format"] = "channels_first"
    return settings


def _constant_operands(node: Node) -> dict[str, str]:
    """Under the names that the Python function gives them."""
    constants = {name: text for name, text in node.settings.items() if name.startswith(("input ", "constant"))}
    if node.op in _ARITHMETIC:
        return {"x" if name == "input 0" else "y": text for name, text in constants.items()}
    if node.op in ops.FED:
        return {"default": constants["input 0"]} if "input 0" in constants else {}
    if node.op in ops.REDUCTIONS or node.op == "Concat":
        return {"axis": " and ".join(constants.values())} if constants else {}
    return constants
