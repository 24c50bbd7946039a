"""The manual's examples run, and its links lead somewhere."""

import contextlib
import inspect
import re
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import tfinspect
from tests import stock_errors
from tests.graphs import export, save, session_of, v1
from tests.keras_nets import stack
from tests.manual import PAGES, blocks, commands
from tests.test_project import ROOT
from tfinspect.cli.main import cli as group

pytestmark = pytest.mark.usefixtures("here")

MODEL = """
import tensorflow.compat.v1 as tf

def build(scope="tower"):
    with tf.variable_scope(scope):
        x = tf.placeholder(tf.float32, [None, 3, 3, 1])
        with tf.variable_scope("conv1"):
            x = tf.nn.relu(tf.nn.conv2d(x, tf.get_variable("kernel", [3, 3, 1, 4]), 1, "VALID"))
        x = tf.nn.relu(tf.reshape(x, [-1, 4]) @ tf.get_variable("dense/kernel", [4, 3]))
    x @ tf.get_variable("head/kernel", [3, 2])
"""


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    """A folder with every file that the examples name."""
    with contextlib.chdir(folder := tmp_path_factory.mktemp("examples")):
        build = stock_errors.built(MODEL)
        for prefix in ("old/model.ckpt", "train/model.ckpt", "train/model.ckpt-1000", "pretrained/m", "tuned/m"):
            save(lambda: build(""), prefix)
        export(lambda: build(""), "old.meta")
        shutil.copy(export(build, "new/model.meta"), "new.meta")
        with session_of(build) as (session, _):
            v1.summary.FileWriter("logs/new_run", session.graph).close()
        for run in ("train", "cnn"):
            with tf.summary.create_file_writer(f"logs/{run}").as_default():
                tf.summary.scalar("loss", 1, 0)
                tf.summary.flush()
        model = stack(keras, "dense", "head")
        model.save("model.keras")
        np.save("images.npy", np.ones((2, *model.input_shape[1:])))
        model.save_weights("new.weights.h5")
        model.export("saved_model", verbose=False)
    return folder


def help_examples():
    return [each for command in group.commands.values() for each in commands(command.epilog.replace("\n", "\n  "))]


# The scenarios' examples are run with the demo, and those for buckets by the tests of object storage.
WRITTEN = "".join(text for path, text in PAGES.items() if path.name not in ("README.md", "errors.md"))
EXAMPLES = {
    " ".join(each): each
    for each in commands(WRITTEN) + help_examples()
    if each[0] not in ("run", "demo") and "CHECKPOINT" not in each and "://" not in " ".join(each)
}


@pytest.mark.parametrize("line", EXAMPLES)
def test_commands(examples, cli, line):
    shutil.copytree(examples, ".", dirs_exist_ok=True)
    result = cli(*EXAMPLES[line])
    assert result.status <= (line.split()[0] in ("check", "graph", "logs")) and result.out, result.err


def test_every_command_has_examples():
    assert {each[0] for each in help_examples()} == group.commands.keys()


def test_python_examples(cli, capsys):
    (verifying,) = blocks(PAGES[ROOT / "docs/checking.md"], "python")
    stack(keras, "a", "head").save_weights("model.weights.h5")
    exec(verifying, {"tfinspect": tfinspect, "model": stack(keras, "a", "head")})
    assert capsys.readouterr().out.startswith("LOADED")
    (scenario,) = blocks(PAGES[ROOT / "docs/scenarios.md"], "python")
    Path("my_scenario.py").write_text(scenario)
    assert "test accuracy" in cli("run", "my_scenario.py").out


SECTIONS = dict(re.findall(r"^## (\w+Error: .*?)\n(.*?)(?=^## )", PAGES[ROOT / "docs/errors.md"], re.M | re.S))


def test_each_error_message_is_real_and_its_commands_answer_it(cli, tmp_path_factory):
    met = set()
    for mistake in stock_errors.MISTAKES:
        with contextlib.chdir(tmp_path_factory.mktemp(mistake.__name__)):
            load, path = mistake()
            with pytest.raises((tf.errors.OpError, ValueError, AssertionError)) as raised:
                load(path)
            message = f"{raised.typename}: {raised.value}"
            (heading,) = (each for each in SECTIONS if all(part in message for part in re.split(r":? … |: ", each)))
            *looking, last = commands(SECTIONS[heading])
            assert all(cli(*each).status == 1 for each in looking)
            load(cli(*last, "--json").json["path"])
            met.add(heading)
    assert met == SECTIONS.keys()


def test_the_reference_has_every_function_and_argument():
    reference = PAGES[ROOT / "docs/reference.md"]
    for name in tfinspect.__all__:
        if inspect.isfunction(function := getattr(tfinspect, name)):
            written = re.search(rf"`tfinspect\.{name}\((.*?)\)`", reference)[1]
            assert re.findall(r"(?:^|, )\**(\w+)", written) == list(inspect.signature(function).parameters), name


def test_the_reference_has_every_option():
    rows = dict(re.findall(r"^\| `(\w+)[A-Z\[\]. ]*` \| (.*--.*)", PAGES[ROOT / "docs/reference.md"], re.MULTILINE))
    for name, command in group.commands.items():
        options = {each for option in command.params for each in option.opts + option.secondary_opts if "--" in each}
        assert set(re.findall(r"--[\w-]+", rows[name])) == options - {"--json"}, name


def test_links():
    for page, text in PAGES.items():
        for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\(([^)]+)\)", text)):
            assert (target := (page.parent / path).resolve() if path else page).exists(), (page, path)
            headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
            assert not anchor or anchor in (re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings)
