"""Checkpoints written by TensorFlow read back as TensorFlow reads them, and damaged ones say what is wrong."""

import cramjam
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

import tfinspect
from tests.graphs import net, save, v1
from tfinspect.formats import protos, table, varint
from tfinspect.formats.checkpoint_writer import writing_checkpoint
from tfinspect.model import crc

pytestmark = pytest.mark.usefixtures("here")

DTYPES = (
    "float16 bfloat16 float32 float64 int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool complex64 complex128 "
    "float8_e5m2 float8_e4m3fn int4 uint4"
).split()
STRINGS = np.array([[b"", b"plain"], [b"\x00\xff", b"x" * 300]], object)


def sample(dtype, shape=(3, 2)):
    return (np.arange(np.prod(shape, dtype=int)).reshape(shape) % 5).astype(tf.as_dtype(dtype).as_numpy_dtype)


def save_tensors(prefix, tensors, slices=None):
    names = [name.rstrip("+") for name in tensors]
    tf.raw_ops.SaveV2(
        prefix=prefix, tensor_names=names, shape_and_slices=slices or [""] * len(names), tensors=list(tensors.values())
    )


def identical(first, second):
    return (first.dtype, first.shape, first.tolist()) == (second.dtype, second.shape, second.tolist())


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_reads_and_writes(dtype):
    tensors = {"matrix": sample(dtype), "scalar": sample(dtype, ()), "empty": sample(dtype, (0, 3))}
    save_tensors("c", tensors)
    store = tfinspect.open("c")
    with writing_checkpoint("copy", [], overwrite=False) as (writer, _):
        for key, expected in tensors.items():
            assert identical(store[key], np.asarray(expected))
            writer.add(key, dtype, store[key])
    assert tf.train.list_variables("copy") == tf.train.list_variables("c")
    assert tf.io.read_file("copy.data-00000-of-00001") == tf.io.read_file("c.data-00000-of-00001")


def test_strings_and_quantized_types():
    save_tensors("c", {"s": STRINGS, "none": tf.constant([], tf.string), "q": tf.bitcast(sample("int8"), tf.qint8)})
    store = tfinspect.open("c")
    assert identical(store["s"], STRINGS)
    assert store["none"].shape == (0,)
    assert identical(store["q"], sample("int8"))
    with writing_checkpoint("copy", [], overwrite=False) as (writer, _):
        writer.add("s", "string", store["s"])
    assert identical(tf.train.load_variable("copy", "s"), STRINGS)


def test_variants_survive_a_copy():
    iterator = iter(tf.data.Dataset.range(5))
    next(iterator)
    store = tfinspect.open(tf.train.Checkpoint(iterator=iterator).write("c"))
    with writing_checkpoint("copy", [], overwrite=False) as (writer, _):
        for key, info in store.infos.items():
            writer.add(key, info.dtype, store[key])
    resumed = iter(tf.data.Dataset.range(5))
    tf.train.Checkpoint(iterator=resumed).read("copy").assert_consumed()
    assert next(resumed) == 1


@pytest.mark.parametrize("specs", [["200 3 0,64:-", "200 3 64,136:-"], ["200 3 -:0,1", "200 3 0,200:1,2"]])
def test_slices_are_joined(specs):
    whole = np.arange(600, dtype=np.float32).reshape(200, 3)
    pieces = np.split(whole, [64]) if specs[0].endswith("-") else np.split(whole, [1], axis=1)
    save_tensors("c", {"w\x00é": pieces[0], "w\x00é+": pieces[1]}, specs)
    store = tfinspect.open("c")
    assert list(store) == ["w\x00é"]
    assert identical(store["w\x00é"], whole)
    assert b"".join(map(bytes, store.chunks("w\x00é"))) == whole.tobytes()


def test_shards():
    weights = tf.Variable(np.arange(3000.0).reshape(30, 100))
    policy = tf.train.experimental.MaxShardSizePolicy(5000)
    tf.train.Checkpoint(w=weights).write("c", tf.train.CheckpointOptions(experimental_sharding_callback=policy))
    store = tfinspect.open("c")
    assert len(store.files) > 3
    assert identical(store["w/.ATTRIBUTES/VARIABLE_VALUE"], weights.numpy())


def test_index_of_many_blocks_is_readable_by_tensorflow():
    keys = [f"some/long/scope/name/{number * 7919}/{'x' * 30}" for number in range(9000)]
    with writing_checkpoint("c", [], overwrite=False) as (writer, _):
        for number, key in enumerate(keys):
            writer.add(key, "int64", np.array(number))
    reader = tf.train.load_checkpoint("c")
    assert all(reader.get_tensor(key) == number for number, key in list(enumerate(keys))[::97])


def test_snappy_blocks(here, monkeypatch):
    save_tensors("c", {f"layer_{number}/kernel": sample("float32") for number in range(40)})
    entries = list(table.Table("c.index").entries().items())
    plain_append = table._append_block

    def compressed_append(file, batch, interval):
        block = bytearray()
        plain_append(block, batch, interval)
        packed = bytes(cramjam.snappy.compress_raw(bytes(block[:-5]))) + b"\x01"
        handle = varint.encode(len(file)) + varint.encode(len(packed) - 1)
        file += packed + crc.stored(crc.extend(packed, 0))
        return handle

    monkeypatch.setattr(table, "_append_block", compressed_append)
    (here / "c.index").write_bytes(table.encode(entries))
    assert identical(tfinspect.open("c")["layer_7/kernel"], tf.train.load_variable("c", "layer_7/kernel"))


def test_big_endian(here):
    save_tensors("c", {"w": sample("float32").byteswap()})
    entries = table.Table("c.index").entries() | {
        b"": protos.BundleHeader(num_shards=1, endianness=1, version={"producer": 1}).SerializeToString()
    }
    (here / "c.index").write_bytes(table.encode(entries.items()))
    assert identical(tfinspect.open("c")["w"], tf.train.load_variable("c", "w"))
    assert identical(tfinspect.open("c")["w"], sample("float32"))


@pytest.mark.parametrize("sharded", [False, True])
def test_v1_checkpoints(sharded):
    dtypes = ["float16", "float32", "float64", "int8", "int32", "int64", "uint8", "bool", "complex64"]
    with tf.Graph().as_default(), v1.Session() as session:
        for dtype in dtypes:
            v1.Variable(sample(dtype), name=dtype)
        v1.Variable(STRINGS, name="string")
        v1.get_variable("parts", [5, 2], partitioner=v1.fixed_size_partitioner(2))
        session.run(v1.global_variables_initializer())
        prefix = v1.train.Saver(write_version=1, sharded=sharded).save(session, "./old.ckpt")
        parts = np.concatenate(session.run(v1.global_variables()[-2:]))
    for spelling in (prefix, "old.ckpt", "old.ckpt.meta", "."):
        store = tfinspect.open(spelling)
        assert all(identical(store[dtype], sample(dtype)) for dtype in dtypes)
        assert identical(store["string"], STRINGS)
        assert identical(store["parts"], parts)


def test_store_is_a_read_only_mapping():
    save_tensors("c", {"w": sample("float32")})
    store = tfinspect.open("c")
    assert ("w" in store, "v" in store, len(store), store.get("v")) == (True, False, 1, None)
    with pytest.raises(TypeError):
        store["w"] = 1


@pytest.mark.parametrize("suffix", ["index", "data-00000-of-00001"])
def test_no_cut_or_flipped_bit_gives_a_wrong_value(here, suffix):
    tensors = {"w": sample("float32"), "s": STRINGS}
    save_tensors("c", tensors)
    path = here / f"c.{suffix}"
    intact = path.read_bytes()

    @given(st.integers(0, 8 * len(intact) - 1), st.booleans())
    def damage(bit, cut):
        data = bytearray(intact)
        data[bit // 8] ^= 1 << bit % 8
        path.write_bytes(intact[: bit // 8] if cut else data)
        try:
            read = dict(tfinspect.open("c"))
        except tfinspect.InputError as error:
            assert path.name in str(error)
        else:
            assert all(identical(read[key], tensors[key]) for key in tensors)

    damage()


def test_a_lying_shape_allocates_nothing(here):
    save_tensors("c", {"w": sample("float32")})
    entries = table.Table("c.index").entries()
    entry = protos.BundleEntry.FromString(entries[b"w"])
    entry.shape, entry.size = tf.TensorShape([1 << 40]).as_proto().SerializeToString(), 4 << 40
    (here / "c.index").write_bytes(table.encode((entries | {b"w": entry.SerializeToString()}).items()))
    with pytest.raises(tfinspect.DamageError, match="4,398,046,511,104 bytes expected, 24 found"):
        tfinspect.open("c")["w"]


@pytest.mark.parametrize(
    "spelling",
    ["old", "old/", "old/checkpoint", *(f"old/m-20{end}" for end in ("", ".index", ".meta", ".data-00000-of-00001"))],
)
def test_every_spelling_of_a_checkpoint(spelling):
    save(net(), "old/m", global_step=3)
    save(net(), "old/m", global_step=20)
    assert tfinspect.open(spelling).path == "old/m-20"


@pytest.mark.parametrize("stale", [r"C:\\Users\\someone\\old\\m-3", "/gone/m-3", r".\\logs\\m-3"])
def test_stale_state_file_still_picks_the_checkpoint(here, stale):
    save(net(), "old/m", global_step=3)
    save(net(), "old/m", global_step=20)
    (here / "old/checkpoint").write_text(f'\ufeffmodel_checkpoint_path: "{stale}"\r\n')
    store = tfinspect.open("old")
    assert store.path == "old/m-3"
    assert "latest_checkpoint returns None" in store.notes[0]


def test_folder_without_state_file(here):
    save(net(), "old/m", global_step=9, write_state=False)
    save(net(), "old/m", global_step=10, write_state=False)
    assert tfinspect.open("old").path == "old/m-10"
    save(net(), "old/best", write_state=False)
    with pytest.raises(tfinspect.InputError, match="several checkpoints"):
        tfinspect.open("old")


@pytest.mark.parametrize(
    ("content", "what"),
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"\x1f\x8b\x08", "archive"),
        (b"PK\x03\x04....archive/data.pkl", "PyTorch"),
        (b"", "empty"),
    ],
)
def test_impostors_are_named(here, cli, content, what):
    (here / "model.ckpt.index").write_bytes(content)
    result = cli("ls", "model.ckpt")
    assert (result.status, result.out) == (2, "")
    assert what in result.err
