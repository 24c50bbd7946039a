"""Files that are small but claim much, or that nest deeply or in circles, are read or refused with the reason."""

import json
import zipfile

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorboard.compat.proto.attr_value_pb2 import AttrValue
from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef
from tensorboard.compat.proto.trackable_object_graph_pb2 import TrackableObjectGraph

import tfinspect
from tests.graphs import export, inputs, layer, net, save, sources, v1, variable
from tfinspect.formats import object_graph, table, varint
from tfinspect.formats.checkpoint_writer import writing_checkpoint
from tfinspect.model.errors import FormatError

pytestmark = pytest.mark.usefixtures("here")


def refused(result, said):
    return result.status == 2 and said in result.words


def test_keys_that_expand_from_shared_starts(cli, here, monkeypatch):
    monkeypatch.setattr(table, "_RESTART_INTERVAL", 10_000)
    (here / "c.index").write_bytes(table.encode((b"k" * 8000 + b"%04d" % n, b"") for n in range(30)))
    monkeypatch.setattr(table, "_BLOCK_BYTES", 1 << 30)
    (here / "d.index").write_bytes(table.encode((b"k" * 8000 + b"%04d" % n, b"") for n in range(1000)))
    assert len(table.Table("c.index").entries()) == 30
    assert refused(cli("ls", "d"), "the keys expand too far")


def test_a_snappy_block_that_claims_gigabytes():
    with pytest.raises(FormatError, match="impossible size"):
        table._decompress(varint.encode(1 << 32) + bytes(100))


def small_model():
    return keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])


def rezipped(compression=zipfile.ZIP_DEFLATED, **replaced):
    """A `.keras` file whose members, by the first word of their names, are made from the real ones."""
    small_model().save("source.keras")
    with (
        zipfile.ZipFile("source.keras") as source,
        zipfile.ZipFile("model.keras", "w", compression, compresslevel=1) as archive,
    ):
        for name in source.namelist():
            archive.writestr(name, replaced.get(name.partition(".")[0], bytes)(source.read(name)))
    return "model.keras"


@pytest.mark.parametrize(("member", "said"), [("model", "over 100 times its size"), ("config", "over 256 MB")])
def test_zip_expansion(cli, member, said):
    assert refused(cli("ls", rezipped(**{member: lambda data: data + b" " * (1 << 28)})), said)


def test_zip_compression_without_a_bound(cli):
    assert cli("ls", rezipped()).status == 0
    assert refused(cli("ls", rezipped(zipfile.ZIP_BZIP2)), "Zip it again")


def test_deeply_nested_configs(cli):
    def nest(text):
        config = json.loads(text)
        for _ in range(300):
            config = {"class_name": "Sequential", "config": {"name": "outer", "layers": [config]}}
        return json.dumps(config)

    assert cli("graph", rezipped(config=nest), "--json").json["parameters"] == 15
    valid_json = "[" * 100_000 + "]" * 100_000
    assert refused(cli("ls", rezipped(config=lambda _: valid_json)), "model.keras is past a limit")


def test_hdf5_cycles_and_depth(cli):
    with h5py.File("cycle.h5", "w") as file:
        file["a/b/up"] = file.create_group("a")
    with h5py.File("deep.h5", "w") as file:
        file["g/" * 300 + "w"] = np.ones(2)
    assert refused(cli("ls", "cycle.h5"), "a/b/up is linked twice")
    assert refused(cli("ls", "deep.h5"), "past a limit of tfinspect: its groups are nested over 200 deep")


def test_an_hdf5_dataset_that_is_all_fill(cli):
    with h5py.File("w.h5", "w") as file:
        file.create_dataset("w", (1 << 20, 1 << 20), "float32", chunks=(64, 64))
    with pytest.raises(tfinspect.Error, match=r"w\.h5"):
        tfinspect.open("w.h5")["w"]


@pytest.mark.parametrize("length", [1, 5000], ids=["cycle", "chain"])
def test_object_graphs(cli, length):
    tf.train.Checkpoint(w=tf.Variable([1.0, 2.0])).write("objects")
    store = tfinspect.open("objects")
    graph = TrackableObjectGraph.FromString(store[object_graph.KEY].item())
    graph.nodes[0].children.add(node_id=len(graph.nodes), local_name="next")
    for step in range(length):
        graph.nodes.add().children.add(node_id=len(graph.nodes) if step < length - 1 else 0, local_name="next")
    with writing_checkpoint("looped", [], overwrite=False) as (writer, _):
        for key, value in {**store, object_graph.KEY: np.array(graph.SerializeToString(), object)}.items():
            writer.add(key, store.infos[key].dtype, value)
    assert tfinspect.check("looped", tf.train.Checkpoint(w=tf.Variable([0.0, 0.0]))).verdict == "right"


def edited(path, edit):
    with open(path, "rb") as file:
        meta = MetaGraphDef.FromString(file.read())
    edit({node.name: node for node in meta.graph_def.node}, meta.graph_def)
    with open(path, "wb") as file:
        file.write(meta.SerializeToString())
    return path


def test_ops_in_a_circle(cli):
    def add_circle(nodes, graph):
        graph.node.extend(GraphDef(node=[{"name": a, "op": "Identity", "input": [b]} for a, b in ("ab", "ba")]).node)
        nodes["matmul"].input[0] = "a"

    save(net(names=("first", "second", "head")))
    path = edited(export(net(names=("first", "second", "head"))), add_circle)
    assert cli("check", "old", path, "--json").json["verdict"] == "right"
    assert cli("graph", path, "--node", "a", "--depth", "50").status == 0
    assert cli("graph", path, "--compare", "old", "--json").json["same"] is False


def calling_graph(callees):
    """Function n calls the functions callees[n]."""

    def call(name, number):
        return {"name": name, "op": "PartitionedCall", "attr": {"f": AttrValue(func={"name": f"f{number}"})}}

    functions = [
        {"signature": {"name": f"f{number}"}, "node_def": [call(f"c{n}", each) for n, each in enumerate(called)]}
        for number, called in enumerate(callees)
    ]
    with open("calls.pb", "wb") as file:
        file.write(GraphDef(node=[call("top", 0)], library={"function": functions}).SerializeToString())
    return "calls.pb"


@pytest.mark.parametrize("callees", [[[1], [0]], [[n + 1] for n in range(3000)] + [[]]], ids=["cycle", "chain"])
def test_functions_that_call_on(cli, callees):
    result = cli("graph", calling_graph(callees), "--json")
    assert refused(result, "calls.pb") or result.json["nodes"] == 1


def test_functions_that_double_at_each_level(cli):
    result = cli("graph", calling_graph([[n + 1, n + 1] for n in range(40)] + [[]]))
    assert refused(result, "past a limit") and "2,000,000 nodes" in result.words and "damaged" not in result.words


def test_a_new_variable_of_terabytes(cli):
    def with_table():
        net()()
        v1.Variable(tf.zeros([1 << 20, 1 << 20]), name="table")

    save(net())
    result = cli("fix", "old", export(with_table), "-o", "out/model")
    assert result.status == 1 and "over 32 GB" in result.words


def test_a_constant_that_claims_terabytes(cli):
    def with_scale():
        net()()
        v1.Variable([1.0, 2.0], name="scale")

    def inflate(nodes, _):
        value = nodes["scale/Initializer/initial_value"].attr["value"].tensor
        value.tensor_shape.dim[0].size = 1 << 40

    save(net())
    result = cli("fix", "old", edited(export(with_scale), inflate), "-o", "out/model")
    assert refused(result, "new.meta is damaged: a constant has an impossible shape") and "salvage" not in result.err


def test_too_many_look_alikes_to_align_are_ambiguous():
    def branches(count):
        return lambda: tf.add_n(
            [tf.tanh(inputs(name="x") @ variable(4, 4)) for _ in range(count)] + [layer(4, 4)(inputs())]
        )

    save(branches(510))
    report = tfinspect.check("old", export(branches(511)))
    assert not any(sources(report)[f"Variable_{number}"] for number in range(1, 511))
