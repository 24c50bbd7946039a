"""`show`, `stats`, `diff` and `export`."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from safetensors.numpy import load_file

import tfinspect
from tests.graphs import export, net, save, v1
from tests.keras_nets import stack
from tests.test_reading import save_tensors
from tfinspect.analysis.moments import Moments, in_blocks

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
    assert "no slice of kernel, which is [30,30]" in cli("show", "c", "kernel[40]").err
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
