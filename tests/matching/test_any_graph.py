"""Reordering, renaming and re-scoping are exact, whatever a graph's ops."""

import random

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tensorflow.core.framework.variable_pb2 import VariableDef

import tfinspect
from tests.data import corpus_with
from tests.graphs import export, save, sources, v1, variable
from tfinspect.formats.graphs import read_graph

pytestmark = pytest.mark.usefixtures("here")

UNARY = [tf.abs, tf.tanh, tf.nn.relu, tf.square, tf.transpose, tf.nn.softmax, tf.negative, tf.stop_gradient]
UNARY += [lambda x: x / tf.norm(x), lambda x: tf.reduce_mean(x, 0, keepdims=True) + x, lambda x: tf.math.rsqrt(x + 1)]
BINARY = [tf.add, tf.subtract, tf.multiply, tf.matmul, tf.maximum, tf.divide, lambda a, b: tf.concat([a, b], 0)[1:4]]
BINARY += [lambda a, b: tf.cond(tf.reduce_sum(a) > 0, lambda: a, lambda: b), lambda a, b: tf.where(a > 0, a, b)]
MANY = [lambda x, *parts: tf.nn.batch_normalization(x, parts[0], tf.abs(parts[1]), parts[2], parts[3], 1e-3)]
OPS = [(op, 1) for op in UNARY] + [(op, 2) for op in BINARY] * 2 + [(op, 5) for op in MANY] * 3

# Each operand is an earlier tensor, counted from the last, or a new variable.
operand = st.one_of(st.none(), st.integers(0, 4))
recipes = st.lists(st.tuples(st.sampled_from(OPS), st.lists(operand, min_size=5, max_size=5)), min_size=2, max_size=9)


def random_graph(recipe, seed, scope, parts):
    """Fills `parts` with each variable's name, by the place that the recipe gives it."""

    def build():
        places = [(n, k) for n, ((_, arity), taken) in enumerate(recipe) for k in range(arity) if taken[k] is None]
        places.append("last")
        random.Random(seed).shuffle(places)
        with tf.name_scope(scope):
            made = {place: variable(3, 3) for place in places}
            parts.update((place, each.op.name) for place, each in made.items())
            tensors, unused = [v1.placeholder(tf.float32, [3, 3], "x")], {0}
            for number, ((op, arity), taken) in enumerate(recipe):
                earlier = {k: max(len(tensors) - 1 - taken[k], 0) for k in range(arity) if taken[k] is not None}
                tensors.append(op(*(tensors[earlier[k]] if k in earlier else made[number, k] for k in range(arity))))
                unused = unused - set(earlier.values()) | {number + 1}
            tf.matmul(tf.concat([tensors[each] for each in sorted(unused)], 0), made["last"], name="out")

    return build


def output_with(meta, values):
    config = v1.ConfigProto(graph_options={"rewrite_options": {"disable_meta_optimizer": True}})
    with tf.Graph().as_default() as graph, v1.Session(config=config) as session:
        v1.train.import_meta_graph(meta)
        for each in v1.global_variables():
            each.load(values[each.op.name], session)
        x, out = (next(op for op in graph.get_operations() if op.name.endswith(f"/{name}")) for name in ("x", "out"))
        return session.run(out.outputs[0], {x.outputs[0]: np.arange(9).reshape(3, 3) / 7})


@given(recipes, st.integers(0, 100))
def test_random_op_graphs(tmp_path_factory, recipe, seed):
    folder, before, after = tmp_path_factory.mktemp("graph"), {}, {}
    values = save(random_graph(recipe, 0, "net", before), f"{folder}/old")
    report = tfinspect.check(f"{folder}/old", export(random_graph(recipe, seed, "a/b", after), f"{folder}/new.meta"))
    assert report.computation == "same"
    found = sources(report)
    assert None not in found.values()
    if found != {after[place]: before[place] for place in after}:  # which only a symmetry of the graph excuses
        loaded = {name: values[source] for name, source in found.items()}
        outputs = output_with(f"{folder}/new.meta", loaded), output_with(f"{folder}/old.meta", values)
        np.testing.assert_allclose(*outputs, rtol=1e-4, atol=1e-4)


def disguise(path, out):
    """Write a graph with its nodes shuffled and every variable under a generated name. Returns their old names."""
    file = read_graph(str(path))
    meta = v1.MetaGraphDef.FromString(file.as_meta_graph())
    nodes, rng = list(meta.graph_def.node), random.Random(0)
    rng.shuffle(nodes)
    variables = [node.name for node in nodes if node.op in ("Variable", "VariableV2", "VarHandleOp")]
    names = {old: f"Variable_{number + 1000}" for number, old in enumerate(variables)}

    def renamed(reference):
        name, colon, output = reference.removeprefix("^").partition(":")
        return "^" * reference.startswith("^") + names.get(name, name) + colon + output

    for node in nodes:
        node.name, node.input[:] = renamed(node.name), map(renamed, list(node.input))
        if node.op == "Const" and "tensor_name" in node.name:  # the keys that a Saver asks for
            keys = node.attr["value"].tensor.string_val
            keys[:] = [renamed(key.decode()).encode() for key in keys]
    meta.graph_def.CopyFrom(v1.GraphDef(node=nodes, library=meta.graph_def.library))
    for key in {"variables", "trainable_variables"} & set(meta.collection_def):
        definitions = list(map(VariableDef.FromString, meta.collection_def[key].bytes_list.value))
        for definition in definitions:
            definition.variable_name = renamed(definition.variable_name)
        meta.collection_def[key].bytes_list.value[:] = [each.SerializeToString() for each in definitions]
    with open(out, "wb") as written:
        written.write(meta.SerializeToString())
    return {new: old for old, new in names.items()}


@corpus_with("graph")
def test_real_graphs_renamed_and_shuffled(item, truth):
    graph = item / truth["graph"]
    old_names = disguise(graph, "disguised.meta")
    diff = tfinspect.compare_graphs(graph, "disguised.meta")
    assert diff.same is not False
    used = {name for each in tfinspect.graph(graph).layers for name in each.variables}
    used = {new for new, old in old_names.items() if old in used}
    assert used.isdisjoint(diff.ambiguous)
    if not read_graph(str(graph)).meta.object_graph_def.nodes:  # whose variables go by other names than their ops
        assert used <= set(diff.renamed.values())
        assert {new: old for old, new in diff.renamed.items()}.items() <= old_names.items()
