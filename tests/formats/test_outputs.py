"""What an output may replace, and what is said about it."""

import os
import shutil
from pathlib import Path

import keras
import pytest
import tensorflow as tf

import tfinspect
from tests.graphs import export, net, save, session_of, v1
from tests.keras_nets import stack
from tests.restoring.test_fix import contents


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("originals"))
        save(net())
        save(net(order=(1, 0, 2)), "swap/model.ckpt")
        save(net(), "logged/model.ckpt", write_meta_graph=False, write_state=False)
        with session_of(net()) as (session, _):
            v1.summary.FileWriter("logged", session.graph).close()
        next(Path("logged").glob("events*")).rename("logged/tfevents")
        export(net(), "saved.meta")
        Path("map.txt").write_text("Variable_4=Variable_4")
        Path("model.py").write_text("from neighbour_of_model import build")
        Path("neighbour_of_model.py").write_text("from tests.graphs import net\nbuild = net()")
        stack(keras, "a", "head").save("model.keras")
        stack(keras, "a", "head").export("exported", verbose=False)
        os.symlink("old/model.ckpt.meta", "link.npz")
    return folder


@pytest.fixture(autouse=True)
def files(originals, here):
    shutil.copytree(originals, here, symlinks=True, dirs_exist_ok=True)


@pytest.mark.parametrize(
    "line",
    [
        "check old swap --map map.txt --html map.txt",
        "check old swap --html old/checkpoint",
        "check old/model.ckpt swap --html old/checkpoint",
        "check old swap --html swap/checkpoint",
        "check old swap --html swap/model.ckpt.data-00000-of-00001",
        "check old swap --saved-graph saved.meta --html saved.meta",
        "check old swap --saved-graph saved.meta --html old/model.ckpt.meta",
        "check logged swap --html logged/tfevents",
        "check old model.py:build --html neighbour_of_model.py",
        "check exported exported --html exported/fingerprint.pb",
        "check model.keras exported --html exported/variables/variables.data-00000-of-00001",
        "fix old swap --map map.txt -o map.txt",
        "fix old swap -o old/checkpoint",
        "export old -o link.npz",
        "graph old --dot old/checkpoint",
        "graph old --dot old/model.ckpt.index",
        "graph model.keras --dot model.keras",
    ],
)
def test_no_output_replaces_an_input(here, cli, line):
    def inputs():
        return {path: data for path, data in contents(here).items() if path.suffix != ".pyc"}

    before = inputs()
    result = cli(*line.split(), "--force")
    assert result.status == 2 and "never modified" in result.err
    assert inputs() == before


@pytest.mark.parametrize(
    "line", ["check logged saved.meta --html logged/a.html", "export logged -o logged/a.npz", "fix old swap -o old/a"]
)
def test_an_earlier_output_beside_the_inputs_can_be_replaced(cli, line):
    assert [cli(*line.split(), "--force").status for _ in range(2)] == [0, 0]


def test_a_run_does_not_clear_the_folder_that_holds_its_scenario(cli):
    Path("mine.py").write_text("def teach(lesson): pass")
    assert cli("run", "mine.py").status == 0
    inside = shutil.copy("mine.py", "logs/mine")
    assert "never modified" in cli("run", inside, "--force").err and os.path.exists(inside)


@pytest.mark.parametrize("out", ["new/", "old/other", "swap/../old/other", "logged/other", "rep"])
def test_fix_says_when_latest_checkpoint_does_not_give_the_repair(out):
    for _ in range(2):
        repaired = tfinspect.fix("old", "swap", out, overwrite=True)
        latest = tf.train.latest_checkpoint(os.path.dirname(repaired.path) or ".")
        found = latest is not None and os.path.samefile(f"{latest}.index", f"{repaired.path}.index")
        assert any("latest_checkpoint" in note for note in repaired.notes) != found


def test_fix_names_the_files_behind_a_prefix(cli):
    assert "prefix to restore from. The files are rep.index, rep.data-" in cli("fix", "old", "swap", "-o", "rep").words
    assert "prefix" not in cli("fix", "model.keras", "model.keras", "-o", "r.keras").out


@pytest.mark.parametrize("out", ["r.h5", "r.weights.h5", "r.keras"])
@pytest.mark.parametrize("sides", [("old", "swap"), ("exported", "exported")])
def test_a_checkpoint_is_not_named_like_a_keras_file(here, cli, sides, out):
    result = cli("fix", *sides, "-o", out)
    assert result.status == 2 and "named like a Keras file" in result.err and not list(here.glob("r.*"))


@pytest.mark.parametrize("out", ["map.txt/a.npz", "map.txt/inner/a.npz"])
def test_a_file_in_the_way_is_not_a_full_disk(cli, out):
    assert cli("export", "old", "-o", out).err.endswith("part of that path is a file. Choose another output.\n")


def test_an_existing_output_names_the_python_argument():
    with pytest.raises(tfinspect.OutputError, match="overwrite=True"):
        tfinspect.fix("old", "swap", "logged/")
