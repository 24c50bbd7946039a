"""Describe a graph as a model: its variables with their roles, its wiring, and what its Saver reads."""

from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING

from tensorboard.compat.proto.variable_pb2 import VariableDef

from tfinspect.formats import slices
from tfinspect.formats.frozen import TopLevelOp, frozen_weights
from tfinspect.formats.graphs import GraphFile
from tfinspect.formats.protos import Message, declared_shape
from tfinspect.formats.sniff import blaming
from tfinspect.frameworks.graphs import ops
from tfinspect.frameworks.graphs.clutter import backward_nodes, forward_results
from tfinspect.frameworks.graphs.flat import FlatGraph
from tfinspect.frameworks.graphs.forward import constant_digest, trace_forward
from tfinspect.frameworks.graphs.lookups import is_dealt_by_mod
from tfinspect.frameworks.graphs.saver import Request, find_restore_op, saver_requests
from tfinspect.frameworks.graphs.tables import tables_in
from tfinspect.model import dtypes
from tfinspect.model.description import Model, Role, Variable
from tfinspect.model.graph import Graph
from tfinspect.model.names import scope_and_leaf
from tfinspect.model.partitions import Pieces, join_pieces
from tfinspect.model.roles import assign_roles, named_after
from tfinspect.model.tensors import Box, Shape
from tfinspect.model.wiring import KERNEL, Wiring

if TYPE_CHECKING:
    from tfinspect.frameworks.graphs.purposes import Purposes

_MAX_USERS = 100
_WARM_START = "checkpoint_initializer"  # what `init_from_checkpoint` calls its restore ops


class MetaGraph:
    def __init__(self, file: GraphFile) -> None:
        self.file, self.path, self.meta = file, file.path, file.meta
        self._shapes: dict[int, Shape | None] = {}  # by the id of an attribute, which many variables share
        with blaming(self.path):
            self.flat = FlatGraph(file)
            self.restore_op = restore_op = find_restore_op(self.flat, self.meta.saver_def.restore_op_name)
            self.has_saver = restore_op is not None
            self._global = self._collection("variables")
            self._trainable = self._collection("trainable_variables")
            own = [] if restore_op is None else saver_requests(self.flat, restore_op)
            self.variable_nodes = self._find_variables({request.variable for request in own})
            self.requests = own if self.has_saver else self._default_requests()
            self._pieces = self._find_pieces()
        self.is_frozen = not self.flat.nodes_of(ops.VARIABLES)
        """Its weights, if it has any, are constants."""

    @property
    def signatures(self) -> list[tuple[str, Message]]:
        return [each for each in sorted(self.meta.signature_def.items()) if not each[0].startswith("__saved_model")]

    @cached_property
    def purposes(self) -> Purposes:
        from tfinspect.frameworks.graphs.purposes import Purposes

        return Purposes(self)

    def read_graph(self) -> Graph:
        from tfinspect.frameworks.graphs.reading import read_forward_graph

        with blaming(self.path):
            return read_forward_graph(self)

    @cached_property
    def parameters(self) -> dict[int, str]:
        """The variable that each node holds, or holds a part of."""
        if not self.is_frozen:
            return {node: self._whole_name(node) for node in self.variable_nodes.values()}
        return {self.flat.index[name]: name for name in self._frozen_weights}

    @property
    def variable_holders(self) -> dict[int, str]:
        """The same, without the constants of a frozen graph that may have been constants all along."""
        return {node: name for node, name in self.parameters.items() if self._frozen_weights.get(name, True)}

    @cached_property
    def _frozen_weights(self) -> dict[str, bool]:
        flat, nodes = self.flat, []
        for name, node in flat.index.items() if self.is_frozen else ():
            value = flat.attr(node, "value") if flat.ops[node] == "Const" else None
            nodes.append(
                TopLevelOp(name, flat.top_level_ops[node], [flat.names[each] for each in flat.inputs[node]], value)
            )
        return frozen_weights(nodes)

    def form_of(self, node: int) -> tuple[Shape | None, str]:
        """The shape and type of a variable or a constant."""
        if self.flat.ops[node] != "Const":
            return self._shape(node), self._dtype(node)
        tensor = self.flat.attr(node, "value").tensor
        return declared_shape(tensor.tensor_shape), dtypes.name_of(tensor.dtype)

    @cached_property
    def backward(self) -> set[int]:
        return backward_nodes(self.flat)

    @property
    def trained(self) -> set[str]:
        """The weights that an optimizer updates."""
        return self._roles[1]

    @cached_property
    def _roles(self) -> tuple[dict[str, Variable], set[str]]:
        if self.is_frozen:
            constants = {name: Variable(name, *self.form_of(node), key=name) for node, name in self.parameters.items()}
            return assign_roles(constants), set()
        requests = {request.variable: request for request in self.requests}
        variables = {name: self._variable(name, node, requests.get(name)) for name, node in self.variable_nodes.items()}
        variables = assign_roles(join_pieces(variables, self._pieces))
        return variables, self._read_optimizers(variables)

    @cached_property
    def wiring(self) -> Wiring:
        variables = self._roles[0]
        weights = {node: name for node, name in self.parameters.items() if self._may_be_weight(variables[name])}
        trainable = {name for name in weights.values() if variables[name].trainable and not self.is_frozen}
        served = self.purposes.served if self.meta.object_graph_def.nodes else []
        results = served or forward_results(self.flat, self.backward)
        if self.signatures and not self.meta.object_graph_def.nodes:
            results = [*results, *self.purposes.declared.values()]
        return Wiring(
            trace_forward(self.flat, self.backward, weights, trainable, results), "TensorFlow", self.read_graph
        )

    def _may_be_weight(self, variable: Variable) -> bool:
        is_only_named_like_a_slot = variable.role == Role.SLOT and variable.trainable and bool(self._trainable)
        return variable.role in (Role.WEIGHT, Role.AVERAGE) or is_only_named_like_a_slot

    @cached_property
    def model(self) -> Model:
        variables, wiring = dict(self._roles[0]), self.wiring
        for name, uses in wiring.uses.items():
            if uses[0][1] == KERNEL and not variables[name].layout:
                variables[name] = variables[name]._replace(layout=wiring.kernel_layout(uses[0][0]))
            if variables[name].role == Role.SLOT:  # only named like one
                variables[name] = variables[name]._replace(role=Role.WEIGHT, owners=(), slot="")
        for name, variable in variables.items():
            if len(variable.parts) > 1 and is_dealt_by_mod(self.flat, self.variable_nodes[variable.parts[0].name]):
                variables[name] = variable._replace(mod_shards=len(variable.parts))
        return Model(self.path, variables, wiring, tables=tables_in(self.flat, self.requests)).trained_in(self.trained)

    @cached_property
    def initializers(self) -> dict[str, int]:
        """For each variable, the op that assigns its initial value."""
        found: dict[str, int] = {}
        for node in self.flat.nodes_of(ops.ASSIGNS):
            if len(self.flat.inputs[node]) == 2:
                name = self.flat.names[self.flat.origin(self.flat.inputs[node][0])]
                declared = self._global[name].initializer_name if name in self._global else None
                source = self.flat.names[self.flat.origin(self.flat.inputs[node][1])]
                if self.flat.names[node] == declared or _WARM_START in source:  # either replaces the first initializer
                    found[name] = node
                elif self.flat.names[node] == f"{name}/Assign":
                    found.setdefault(name, node)
        return found

    def _collection(self, key: str) -> dict[str, Message]:
        collections = self.meta.collection_def
        definitions = map(VariableDef.FromString, collections[key].bytes_list.value) if key in collections else ()
        return {definition.variable_name.partition(":")[0]: definition for definition in definitions}

    def _find_variables(self, restored: set[str | None]) -> dict[str, int]:
        """The variables that are the model's, which leaves out local ones such as a metric's totals."""
        flat = self.flat
        nodes = {flat.names[node]: node for node in flat.nodes_of(ops.VARIABLES) if flat.names[node] in flat.index}
        if self._global:
            return {name: node for name, node in nodes.items() if name in self._global or name in restored}
        sums = flat.nodes_of({"AssignAdd", "AssignAddVariableOp"})
        totals = {flat.origin(flat.inputs[node][0]) for node in sums if flat.inputs[node]} if self.has_saver else set()
        return {
            name: node
            for name, node in nodes.items()
            if name in restored or not (node in totals or (self.has_saver and self._dtype(node) == "string"))
        }

    def _default_requests(self) -> list[Request]:
        """What `tf.train.Saver()` would read."""
        requests = []
        for name, node in self.variable_nodes.items():
            checks_shape = self.flat.ops[node] != "VarHandleOp" and self._shape(node) is not None
            key, full_shape, extents = self._declared_slice(name) or (name, None, ())
            requests.append(Request(key, self._dtype(node), name, full_shape, extents, checks_shape))
        return requests

    def _declared_slice(self, name: str) -> tuple[str, Shape, Box] | None:
        if name not in self._global or not (piece := self._global[name].save_slice_info_def).full_name:
            return None
        return piece.full_name, tuple(piece.full_shape), tuple(zip(piece.var_offset, piece.var_shape, strict=False))

    def _find_pieces(self) -> Pieces:
        pieces = {name: piece for name in self.variable_nodes if (piece := self._declared_slice(name))}
        for request in self.requests:
            if request.full_shape is not None:
                box = slices.resolve(request.extents, request.full_shape)
                if request.variable in self.variable_nodes:
                    pieces.setdefault(request.variable, (request.key, request.full_shape, box))
        return {name: (whole, shape, slices.resolve(box, shape)) for name, (whole, shape, box) in pieces.items()}

    def _whole_name(self, node: int) -> str:
        name = self.flat.names[node]
        return self._pieces[name][0] if name in self._pieces else name

    def _dtype(self, node: int) -> str:
        dtype = self.flat.attr(node, "dtype")
        return dtypes.name_of(0 if dtype is None else dtype.type)

    def _shape(self, node: int) -> Shape | None:
        shape = self.flat.attr(node, "shape")
        if shape is not None and id(shape) not in self._shapes:
            self._shapes[id(shape)] = declared_shape(shape.shape)
        return self._shapes.get(id(shape))

    def _variable(self, name: str, node: int, request: Request | None) -> Variable:
        initial = self.flat.inputs[self.initializers[name]][1] if name in self.initializers else node
        return Variable(
            name,
            self._shape(node),
            self._dtype(node),
            key=request.key if request else None,
            trainable=name in self._trainable or not self._global,
            constant=constant_digest(self.flat, initial) if self.flat.ops[initial] == "Const" else None,
            usage=self._usage(node) if self._shape(node) == () else None,
            reshapes=bool(request and request.reshapes),
        )

    def _usage(self, node: int) -> int | None:
        """What a step counter or a learning rate is for shows only in what takes it."""
        flat, users = self.flat, set()
        waiting = list(flat.consumers[node])
        for user in waiting:
            op = flat.ops[user]
            if op in ops.LOOKED_THROUGH and len(waiting) <= _MAX_USERS:
                waiting += flat.consumers[user]
            elif ops.is_optimizer_update(op):
                users.add("an optimizer")
            elif op.startswith("AssignAdd"):
                after_training = any(each in flat.controls for each in (user, *flat.inputs[user][1:]))
                users.add("an optimizer's step" if after_training else "a count")
        return hash(frozenset(users)) if any("optimizer" in each for each in users) else None

    def _find_assigned_slots(self, variables: dict[str, Variable], updated: set[str]) -> None:
        """Some optimizers have no update op, and assign to their slots, as Adam does for sparse gradients.

        Such a slot is not trainable, is named under a trainable weight, and is updated from gradients.
        """
        for name in updated:
            variable, (scope, leaf) = variables[name], scope_and_leaf(name)
            if variable.role == Role.WEIGHT and not variable.trainable and variable.shape:
                owners = [owner for owner in named_after(scope, variable, variables) if variables[owner].trainable]
                if owners:
                    variables[name] = variable._replace(role=Role.SLOT, owners=tuple(owners), slot=leaf)

    def _read_optimizers(self, variables: dict[str, Variable]) -> set[str]:
        """Correct the roles by what each update op takes, and return the weights that are trained."""
        flat = self.flat
        updates = (node for node in self.backward if flat.ops[node] in ops.UPDATES or "Scatter" in flat.ops[node])
        trained = {
            self._whole_name(flat.origin(flat.inputs[node][0])) for node in updates if flat.inputs[node]
        } & variables.keys()
        self._find_assigned_slots(variables, trained)
        served = defaultdict(list)
        teams: dict[object, list[str]] = defaultdict(list)
        team_of: dict[str, object] = {}
        for update in flat.nodes_where(ops.is_optimizer_update):
            names = [self._whole_name(flat.origin(source)) for source in flat.inputs[update]]
            if not names or names[0] not in variables:
                continue
            trained.add(names[0])
            algorithm = flat.ops[update].partition("Apply")[2].removesuffix("V2")
            # An optimizer's updates share its first scalar input: Adam's beta1_power, or the learning rate.
            team = (
                algorithm,
                next((flat.origin(each) for each in flat.inputs[update] if flat.ops[each] not in ops.VARIABLES), None),
            )
            teams[team].append(names[0])
            for position, (name, source) in enumerate(zip(names[1:], flat.inputs[update][1:], strict=True)):
                if name in variables and variables[name].role == Role.OPTIMIZER and variables[name].shape == ():
                    served[name].append(names[0])
                elif name in variables and flat.ops[source] in ops.VARIABLES and name != names[0]:
                    slot = variables[name].slot or scope_and_leaf(name)[1]
                    variables[name] = variables[name]._replace(
                        role=Role.SLOT,
                        owners=(names[0],),
                        slot=slot,
                        optimizer=algorithm,
                        trainable=False,
                        position=position,
                    )
                    team_of[name] = team
        members = {team: tuple(names) for team, names in teams.items()}
        for name, key in team_of.items():
            variables[name] = variables[name]._replace(team=members[key])
        for name, owners in served.items():
            variables[name] = variables[name]._replace(owners=tuple(owners))
        return trained | {owner for each in variables.values() if each.role == Role.SLOT for owner in each.owners}
