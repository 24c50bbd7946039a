"""However a layer holds its weights, it is recognised in every format."""

import h5py
import keras
import numpy as np
import pytest
import tf_keras

import tfinspect
from tests.keras_nets import FORMATS, randomized, stock_load
from tests.layer_zoo import model_with, zoo

pytestmark = pytest.mark.usefixtures("here")


def keras_can_save(library, path, kind):
    if kind == "tied":  # its config holds a layer
        return not path.startswith("whole")
    return not (kind in ("gated", "listing") and library is tf_keras and path.endswith(".h5"))  # names that clash


@pytest.mark.parametrize(
    ("library", "path", "kind"),
    [(*each, kind) for each in FORMATS for kind in zoo(each[0]) if keras_can_save(*each, kind)],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_right_if_unchanged_and_repaired_after_an_insertion(library, path, kind):
    saved = randomized(model_with(library, kind))
    (saved.save if path.startswith("whole") else saved.save_weights)(path)
    report = tfinspect.check(path, model_with(library, kind))
    assert (report.verdict, report.unused) == ("right", ())
    model = model_with(library, kind, inserted=True)
    out = tfinspect.fix(path, model, "out.weights.h5" if library is keras else "out.h5", new="inserted/*").path
    assert not stock_load(model, out)
    for mine, theirs in zip(model.get_weights()[2:], saved.get_weights(), strict=True):
        assert np.array_equal(mine, theirs)


def test_weights_that_were_not_tied_at_the_save_are_not_taken_for_copies():
    saved = randomized(model_with(keras, "tied", copies=1))
    saved.save_weights("w.weights.h5")
    with h5py.File("w.weights.h5", "r+") as file:
        file["layers/tied/vars/0"][...] = 7
    assert tfinspect.check("w.weights.h5", model_with(keras, "tied", copies=1)).verdict != "right"
