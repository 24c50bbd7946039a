"""`show`, `stats`, `diff` and `export`."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from safetensors import deserialize
from safetensors.numpy import load_file

import tfinspect
from tests.data import CORPUS, needs_data
from tests.formats.test_reading import DTYPES, sample, save_tensors
from tests.graphs import export, net, save, v1
from tests.keras_nets import stack
from tfinspect.inspection.values.moments import Moments, in_blocks

pytestmark = pytest.mark.usefixtures("here")
NOISE = np.random.default_rng(0).normal(size=300_001)
SAMPLES = {
    "plain": NOISE.astype(np.float32),
    "relu": np.maximum(NOISE, 0).astype(np.float32),
    "large_mean": (1e6 + NOISE).astype(np.float32),
    "drifting": np.arange(300_001, dtype=np.float32),
    "huge": (1e36 * NOISE).astype(np.float32),
    "tiny": (1e-30 * NOISE).astype(np.float32),
    "double": 1e9 + NOISE,
    "half": (1000 * NOISE).astype(np.float16),
    "bfloat": NOISE.astype(tf.bfloat16.as_numpy_dtype),
    "long": (NOISE * 1e15).astype(np.int64),
    "bytes": np.int8([-128, 127, 0]),
    "flags": NOISE > 0,
    "scalar": np.float32(3),
    "tainted": np.where(NOISE > 3, np.nan, np.where(NOISE < -3, -np.inf, NOISE)).astype(np.float32),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_stats_agree_with_float64(name):
    save_tensors("c", {name: SAMPLES[name]})
    (found,) = tfinspect.stats("c").tensors
    wide = np.asarray(SAMPLES[name]).astype(np.float64).ravel()
    finite = wide[np.isfinite(wide)]
    assert (found.min, found.max) == (finite.min(), finite.max())
    assert (found.zeros, found.nan, found.inf) == ((wide == 0).sum(), np.isnan(wide).sum(), np.isinf(wide).sum())
    assert found.mean == pytest.approx(finite.mean(), rel=1e-12, abs=1e-7 * finite.std())
    assert found.std == pytest.approx(finite.std(), rel=1e-6, abs=0)


@given(st.lists(arrays(np.float64, st.integers(1, 9), elements=st.floats(-1e300, 1e300)), min_size=1, max_size=5))
def test_blocks_combine_without_overflow(blocks):
    found, whole = Moments.of(in_blocks(blocks)), np.concatenate(blocks)
    scale = np.abs(whole).max() or 1
    assert (found.mean, found.std) == pytest.approx(
        ((whole / scale).mean() * scale, (whole / scale).std() * scale), abs=1e-9 * scale + 1e-300
    )


def test_stats_names_each_damaged_tensor_and_carries_on(here, cli):
    save_tensors(
        "c", {"a": np.ones(4, np.float32), "b": np.full(4, 2, np.float32), "empty": np.zeros((0, 3)), "text": ["x"]}
    )
    assert cli("stats", "c").status == 0
    data = here / "c.data-00000-of-00001"
    data.write_bytes(b"\1" + data.read_bytes()[1:])
    result = cli("stats", "c", "--json")
    tensors = {each["key"]: each for each in result.json["tensors"]}
    assert result.status == 1 and "a fails its checksum" in tensors["a"]["damage"]
    assert (tensors["b"]["mean"], tensors["empty"]["mean"], tensors["text"]["damage"]) == (2, None, None)
    save_tensors("nan", {"a": np.float32([1, np.nan])})
    assert cli("stats", "nan").status == 1


@pytest.mark.parametrize("index", ["", "1", "-1, ::-2", "..., 3", ":2, 1:400:7", "0,0,0", "3:3"])
def test_show_a_slice(index):
    value = NOISE[:200_000].reshape(4, 1000, 50).astype(np.float32)
    save_tensors("c", {"w": value})
    shown, part = tfinspect.show("c", f"w[{index}]" if index else "w"), eval(f"value[{index or '...'}]")
    assert shown.stats.shape == part.shape and shown.complete == (part.size <= 10_000)
    if part.size:
        assert np.array_equal(shown.values, part[tuple(map(slice, np.shape(shown.values)))])
        assert sum(shown.histogram.counts) == part.size and shown.stats.max == part.max()


def test_show_mistakes_and_width(cli):
    save_tensors("c", {"kernel": NOISE[:900].reshape(30, 30), "words": ["\x1b[2Jhello"]})
    assert "Did you mean kernel?" in cli("show", "c", "kernal").err
    assert "out of range for kernel, which is [30,30]" in cli("show", "c", "kernel[40]").err
    assert "\x1b" not in cli("show", "c", "words").out
    assert max(map(len, cli("show", "c", "kernel").out.splitlines())) <= 80


def test_diff_of_every_kind():
    a, b, c = (NOISE[start : start + 200_000].astype(np.float32) for start in range(3))
    odd = np.float32([np.nan, np.inf, 1])
    save_tensors("a", {"frozen/w": a, "tuned/w": b, "old_name/w": c, "gone/w": c[:5], "head/w": c[:6], "odd/w": odd})
    save_tensors(
        "b", {"frozen/w": a, "tuned/w": b + a / 8, "new_name/w": c, "extra/w": a[:7], "head/w": c[:8], "odd/w": odd}
    )
    found = {each.name: each for each in tfinspect.diff("a", "b").tensors}
    statuses = {
        "frozen": "identical",
        "tuned": "changed",
        "new_name": "identical",
        "extra": "added",
        "gone": "removed",
        "head": "reshaped",
        "odd": "identical",
    }
    assert {name[:-2]: each.status for name, each in found.items()} == statuses
    step = (b + a / 8).astype(np.float64) - b
    assert (found["tuned/w"].relative, found["tuned/w"].largest) == pytest.approx(
        (np.linalg.norm(step) / np.linalg.norm(b), abs(step).max()), rel=1e-5
    )
    assert found["new_name/w"].a == "old_name/w"


def test_diff_pairs_through_the_matcher_and_across_formats(cli):
    save(net(optimizer=v1.train.AdamOptimizer))
    tfinspect.fix("old", export(net(order=(1, 0, 2))), "swapped/")
    assert [(each.layer, each.status) for each in tfinspect.diff("old", "swapped").layers] == [
        (f"{n} MatMul", "identical") for n in ("1st", "2nd", "3rd")
    ]
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((4,)),
            layers.Dense(4, "relu", name="a"),
            layers.Dense(4, "tanh", name="b"),
            layers.Dense(3, name="c"),
        ]
    )
    tfinspect.restore("old", model)
    model.layers[2].bias.assign_add(np.ones(3))
    model.save("tuned.keras")
    assert cli("diff", "old", "tuned.keras").out.startswith("3 layers: 2 identical and 1 changed.")


def test_diff_spots_values_that_went_to_the_wrong_layer():
    (saved := stack(keras, "a", "b", "head")).save_weights("a.weights.h5")
    (model := stack(keras, "b", "a", "head")).set_weights(saved.get_weights())
    model.save_weights("b.weights.h5")
    first = tfinspect.diff("a.weights.h5", "b.weights.h5").tensors[0]
    assert (first.name, first.status, first.same_as) == ("b/kernel", "changed", "layers/dense/vars/0")


@pytest.mark.parametrize(("out", "load"), [("w.safetensors", load_file), ("w.npz", np.load)])
def test_export(cli, out, load):
    saved = save(net(optimizer=v1.train.AdamOptimizer))
    assert cli("export", "old", "-o", out).status == 0
    assert load(out).keys() == saved.keys() and all(np.array_equal(load(out)[key], saved[key]) for key in saved)
    assert "--force" in cli("export", "old", "-o", out).err
    cli("export", "old", "-o", out, "--force", "--drop-optimizer")
    assert len(load(out)) == 6


def test_export_of_types_that_the_format_lacks():
    save_tensors("c", {"b": SAMPLES["bfloat"], "text": ["x"], "flags": SAMPLES["flags"]})
    exported = tfinspect.export("c", "c.npz")
    assert (exported.widened, exported.skipped) == ({"b": "float32"}, ("text",))
    assert np.array_equal(np.load("c.npz")["b"], SAMPLES["bfloat"].astype(np.float32))
    assert not tfinspect.export("c", "c.safetensors").widened


def test_diff_compares_values_and_measures_beside_infinities():
    save_tensors("a", {"bits": np.float32([1]), "mask": np.float32([-np.inf, 1])})
    save_tensors("b", {"bits": np.float32([1]).view(np.int32), "mask": np.float32([-np.inf, 5])})
    changes = {each.name: each for each in tfinspect.diff("a", "b").tensors}
    assert changes["bits"].status == "changed"
    assert changes["mask"].relative == 4


@pytest.mark.parametrize(
    ("old", "new", "relative", "largest"),
    [
        (np.int64([2**62]), np.int64([2**62 + 1]), 2.0**-62, 1),
        (np.uint64([2**64 - 1]), np.uint64([2**64 - 3]), 2.0**-63, 2),
        (np.int64([-(2**63)]), np.int64([2**63 - 1]), 2, 2.0**64),
        (np.int64([2**62 + 1]), np.uint64([2**62]), 2.0**-62, 1),
        (np.int64([2**53 + 1]), np.float64([2**53]), 2.0**-53, 1),
        (np.int8([-128]), np.int8([127]), 255 / 128, 255),
        (np.uint8([3]), np.uint8([2]), 1 / 3, 1),
        (np.float32([3e38]), np.float32([-3e38]), 2, 6e38),
        (np.full(70_000, 3e38, np.float32), np.full(70_000, -3e38, np.float32), 2, 6e38),
        (np.float32([2.0**-149]), np.float32([0]), 1, 2.0**-149),
        (np.float16([6e4]), np.float16([-6e4]), 2, 12e4),
        (np.full(9, 1e308), np.full(9, 5e307), 0.5, 5e307),
        (np.float64([1e308]), np.float64([-1e308]), 2, np.inf),
        (np.complex64([3e38j]), np.complex64([-3e38j]), 2, 6e38),
        (np.float32([4]), np.complex64([4 + 3j]), 0.75, 3),
        (np.array([True, False]), np.array([True, True]), 1, 1),
        (np.float32([0.1]), np.float64([0.1]), 1.4901161e-8, 1.4901161e-9),
        (np.float32([0]), np.float32([2]), np.inf, 2),
        (np.float32([np.nan, 2]), np.float32([np.nan, 3]), 0.5, 1),
        (np.float32([1, 2]), np.float32([1, np.nan]), np.nan, np.nan),
        (np.float32([1, 2]), np.float32([1, np.inf]), np.inf, np.inf),
        (np.float32([np.nan, np.inf, 0]), np.float64([np.nan, np.inf, -0.0]), 0, 0),
        (np.float16([2]), tf.constant([2], tf.bfloat16), 0, 0),
        (["a"], ["b"], None, None),
        (["a"], np.float32([1]), None, None),
    ],
)
def test_diff_measures_every_type(old, new, relative, largest):
    save_tensors("a", {"w": old})
    save_tensors("b", {"w": new})
    found = tfinspect.diff("a", "b")
    for each in (*found.tensors, *found.layers):
        assert each.status == ("identical" if largest == 0 else "changed")
        np.testing.assert_allclose(
            np.array([each.relative, each.largest], float), np.array([relative, largest], float), 1e-6
        )
        assert (each.relative is None) == (relative is None)


def test_strings_have_no_size_of_change(cli):
    save_tensors("a", {"lookup/words": ["a"], "lookup/w": np.float32([2]), "title/text": ["a"]})
    save_tensors("b", {"lookup/words": ["a"], "lookup/w": np.float32([3]), "title/text": ["b"]})
    lookup, title = (line.split() for line in cli("diff", "a", "b").out.splitlines()[-2:])
    assert (lookup[2:5], title[2:]) == (["changed", "50.0%", "1"], ["changed"])


@pytest.mark.parametrize("command", [["stats"], ["diff", "c"], ["export", "-o", "c.npz"]])
def test_filter_that_matches_nothing(cli, command):
    save_tensors("c", {"kernel": [1.0]})
    result = cli(*command, "c", "--match", "nope")
    assert result.status == 2 and "--match 'nope' matches no tensor" in result.err and "It has 'kernel'." in result.err


@needs_data
def test_gates_that_are_stored_apart_are_told_apart(cli):
    path = CORPUS / "keras1-lstm/simple_lstm_tf_keras_1_weights.h5"
    names = [line.split()[0] for line in cli("stats", path).out.splitlines() if line.startswith("lstm_1")]
    assert len(set(names)) == 12 and all(tfinspect.show(path, name).key == name for name in names)
    assert "several tensors" in cli("show", path, "lstm_1/kernel").err
    assert len(tfinspect.export(path, "w.npz", names=True).tensors) == 14


def test_long_strings_names_and_paths_fit_80_columns(cli):
    path, key = "folder" * 20 + "/c", "scope/" * 20 + "w"
    save_tensors(path, {key: NOISE[:9], "one": "x" * 300, "row": ["x" * 300] * 3, "grid": [["x" * 300] * 2] * 2})
    commands = [["show", path, each] for each in (key, "one", "row", "grid")] + [["stats", path], ["diff", path, path]]
    for command in [*commands, *([*each, "--all"] for each in commands), ["export", path, "-o", f"{path}.npz"]]:
        assert max(map(len, cli(*command).out.splitlines())) <= 80, command


@pytest.mark.parametrize("dtype", DTYPES)
def test_export_of_every_type(dtype):
    tensors = {"matrix": sample(dtype), "scalar": sample(dtype, ()), "empty": sample(dtype, (0, 3))}
    save_tensors("c", {**tensors, "odd": np.int8([1, 2, 3])})
    tfinspect.export("c", "c.npz")
    exported = tfinspect.export("c", "c.safetensors")
    held = dict(deserialize(Path("c.safetensors").read_bytes()))
    for key, value in tensors.items():
        assert np.load("c.npz")[key].tolist() == value.tolist() and np.load("c.npz")[key].shape == value.shape
        if dtype == "complex128":
            assert key in exported.skipped
        else:
            expected = np.asarray(value).astype(exported.widened.get(key, value.dtype))
            assert (tuple(held[key]["shape"]), bytes(held[key]["data"])) == (value.shape, expected.tobytes())


@pytest.mark.parametrize("name", ["m.keras", "m.weights.h5", "m.h5", "checkpoint"])
def test_export_drops_all_of_the_optimizer_and_nothing_else(name):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3), keras.layers.BatchNormalization()])
    model.compile("adam", "mse")
    model.fit(NOISE[:32].reshape(8, 4), NOISE[:24].reshape(8, 3), verbose=0)
    {"checkpoint": tf.train.Checkpoint(model=model).write, "m.weights.h5": model.save_weights}.get(name, model.save)(
        name
    )
    weights, state = ([each.numpy().tobytes() for each in part] for part in (model.weights, model.optimizer.variables))
    for drop, expected in ((True, weights), (False, weights + state)):
        tfinspect.export(name, "m.safetensors", drop_optimizer=drop, overwrite=True)
        assert sorted(each.tobytes() for each in load_file("m.safetensors").values()) == sorted(expected)
