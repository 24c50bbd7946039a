"""The Python functions, called as people guess that they work."""

import numpy as np
import pytest
import tensorflow as tf

import tfinspect
from tests.graphs import export, net, save, session_of, v1


@pytest.fixture(autouse=True)
def saved(here):
    export(net(order=(1, 0, 2)))
    return save(net())


@pytest.mark.parametrize(
    "index",
    [0, -1, np.int64(2), np.s_[:], np.s_[:0], np.s_[::-2], np.s_[:, 0], np.s_[1:3, ::2], np.s_[..., 1], (0, 0), ()],
)
def test_show_takes_an_index_as_numpy_does(saved, index):
    assert tfinspect.show("old", "Variable", index).values == saved["Variable"][index].tolist()


@pytest.mark.parametrize("index", [[0, 1], np.array([1]), 1.0, True, (0, None), 4, (0, 0, 0)])
def test_show_ignores_no_index(index):
    with pytest.raises(tfinspect.UsageError):
        tfinspect.show("old", "Variable", index)


def test_results_are_true_only_if_all_is_well():
    assert tfinspect.check("old", "old") and not tfinspect.check("old", "new.meta")
    with session_of(net(order=(1, 0, 2))) as (session, saver):
        saver.restore(session, "old/model.ckpt")
        assert not tfinspect.verify("old", session)
        report = tfinspect.restore("old", session)
        assert report and report.verdict == "wrong" and "restored" not in report.to_json()
        assert tfinspect.verify("old", session)
    save(lambda: v1.Variable(np.nan), "nan/model.ckpt")
    assert tfinspect.stats("old") and not tfinspect.stats("nan")


def test_none_means_no_hints():
    assert tfinspect.check("old", "new.meta", map=None, new=None) == tfinspect.check("old", "new.meta")
    assert tfinspect.diff("old", "old", map=None) == tfinspect.diff("old", "old")


@pytest.mark.parametrize(
    "call",
    [
        lambda live: tfinspect.check(live, "old"),
        lambda live: tfinspect.restore(live, "old"),
        lambda live: tfinspect.fix("old", "out/", live),
        lambda live: tfinspect.check("old", "new.meta", saved_graph=live),
        lambda live: tfinspect.check("old", "new.meta", map=[("Variable", "Variable")]),
        lambda live: tfinspect.check("old", "new.meta", map={live: "Variable"}),
        lambda live: tfinspect.check("old", "new.meta", new=[tf.Variable([1.0])]),
        lambda live: tfinspect.check("old", "new.meta", new=tf.Variable(1.0)),
        lambda live: tfinspect.check("old", 42),
        lambda live: tfinspect.open(b"old"),
        lambda live: tfinspect.open(None),
        lambda live: tfinspect.graph(live),
        lambda live: tfinspect.diff("old", live),
        lambda live: tfinspect.show("old", live),
        lambda live: tfinspect.logs(["old"]),
        lambda live: tfinspect.write_html(tfinspect.ls("old"), "page.html"),
        lambda live: tfinspect.record("logs", tfinspect.check("old", "old")),
    ],
)
def test_arguments_of_the_wrong_type_are_bad_usage(call):
    with pytest.raises(tfinspect.UsageError, match="value of type"):
        call(tf.Module())


@pytest.mark.parametrize("folder", ["nope", ".", "new.meta"])
def test_drift_needs_checkpoints(folder):
    with pytest.raises(tfinspect.InputError, match="not a folder with checkpoints"):
        tfinspect.drift(folder)
