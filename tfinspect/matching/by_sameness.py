"""Match weights where the model was not edited: it is the saved one apart from names, order or a few settings."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator

from tfinspect.matching.colours import labels_of, shared_handles, stable_colours
from tfinspect.matching.correspondence import Correspondence, Evidence, known_as
from tfinspect.matching.sides import Side, Union, same_places, telling_labels
from tfinspect.matching.ties import TieBreaker
from tfinspect.matching.unchanged import changed_places
from tfinspect.model.description import Model
from tfinspect.model.graph import Graph
from tfinspect.model.wiring import ACTIVATIONS


def match_identical(correspondence: Correspondence) -> None:
    """A graph that is the saved one, down to the names of its ops, has every variable where it was."""

    def weights(model: Model) -> list[object]:
        standing = (variable for variable in model.variables.values() if variable.role.stands_alone)
        return [(variable.name, variable.shape, variable.constant, variable.usage) for variable in standing]

    model, saved = correspondence.model, correspondence.saved
    if saved.wiring is not None and model.wiring == saved.wiring and weights(model) == weights(saved):
        for variable in correspondence.open_variables():
            if variable.name not in correspondence.taken:
                correspondence.pair(variable.name, variable.name, Evidence.WIRING)


def match_same_graph(correspondence: Correspondence) -> None:
    """If the graphs are the same op for op, pair each variable whose place no other could take."""
    graphs = correspondence.graphs
    if graphs is None or len(graphs[0].nodes) != len(graphs[1].nodes):
        return
    handles = shared_handles(*graphs)
    saved_inputs, inputs = map(_named_inputs, graphs)
    if len(inputs & saved_inputs) > 1 and inputs - saved_inputs:  # one label of several may be a new task, not a name
        return
    identities = correspondence.identity_of_saved, correspondence.identity
    labels = [labels_of(graph, handles, identity) for graph, identity in zip(graphs, identities, strict=True)]
    places: dict[int, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for which, colours in enumerate(stable_colours(graphs, labels) or ()):
        for number, node in graphs[which].nodes.items():
            if len(node.parameters) == 1:  # each format calls the weights of a Keras layer by other words
                places[colours[number]][which].append(node.parameters[0])
    for sources, names in places.values():
        if len(set(names)) == len(set(sources)) == 1 and correspondence.may_pair(names[0], sources[0]):
            correspondence.pair(names[0], sources[0], Evidence.WIRING)


def _named_inputs(graph: Graph) -> set[str]:
    return {node.handle for node in graph.nodes.values() if node.handle and not (node.inputs or node.parameters)}


def match_same_layers(correspondence: Correspondence, mine: Side, theirs: Side) -> bool:
    """Returns whether both sides have the same layers, whatever lies before, after and between them unseen."""
    labels = telling_labels(mine, theirs)

    def colours(union: Union) -> Iterator[Hashable]:
        for which, item in union.nodes:
            side = union.sides[which]
            if isinstance(item, int):
                step = side.steps[item]
                reach = step.stride, step.settings.get("dilation_rate", "1")
                yield step.op, step.activation, reach, side.landmarks.get(item), labels[which].get(item)
            else:
                known = correspondence.identity_of_saved(item) if which else correspondence.identity(item)
                variable = side.variable(item)
                yield known or (variable.shape, variable.role, variable.idle)

    places = same_places(mine, theirs, colours)
    if places is None:
        return False
    groups = [(names, sources) for names, sources in places if names and correspondence.may_pair(names[0], sources[0])]
    for names, sources in groups:
        if len(names) == 1:
            correspondence.pair(names[0], sources[0], Evidence.WIRING)
    if ties := [group for group in groups if len(group[0]) > 1]:
        for names, sources in TieBreaker(correspondence, mine, theirs, ties).settle():
            correspondence.doubts.update(dict.fromkeys(names, tuple(sources)))
    return True


def match_other_settings(correspondence: Correspondence, mine: Side, theirs: Side) -> bool:
    """Returns whether each weight is loaded into its own place, in layers of which only some settings differ.

    A setting that one layer lost and another gained is no such difference: those layers may have changed places.
    """
    by_key = {variable.key: name for name, variable in theirs.variables.items() if variable.key}
    loaded = {name: by_key.get(mine.variable(name).key or "", "") for name in mine.wiring.uses}
    if Counter(loaded.values()) != Counter(theirs.wiring.uses.keys()) or not correspondence.declared_new.isdisjoint(
        loaded
    ):
        return False
    stem, changes = correspondence.names.stem, []
    for name, source in loaded.items():
        variable, saved = mine.variable(name), theirs.variable(source)
        is_renamed = stem(known_as(variable)) != stem(known_as(saved))
        if is_renamed or variable.shape != saved.shape or correspondence.counterpart(name) not in (None, source):
            return False
        step, saved_step = mine.wiring.first_step(name), theirs.wiring.first_step(source)
        changes.append(
            ((saved.shape, step.activation, step.stride), (saved.shape, saved_step.activation, saved_step.stride))
        )

    def colours(union: Union) -> Iterator[Hashable]:
        for which, item in union.nodes:
            if isinstance(item, int):
                op = union.sides[which].steps[item].op
                yield op in ACTIVATIONS or op, union.sides[which].landmarks.get(item)
            else:
                yield item if which else loaded[item]

    is_changed = any(own != saved for own, saved in changes)
    if not is_changed or changed_places(changes) or same_places(mine, theirs, colours) is None:
        return False
    for name, source in loaded.items():
        if correspondence.may_pair(name, source):
            correspondence.pair(name, source, Evidence.UNCHANGED)
    return True
