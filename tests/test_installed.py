"""The package as users get it: in a new environment with no TensorFlow. `make wheel` runs this."""

import json
import os
import subprocess
import sys
import urllib.request
import zipfile

import pytest

from tests.fuzzing.seeds import write_seeds
from tests.serving import serving
from tests.test_project import ROOT

pytestmark = pytest.mark.installed


def call(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)


def succeed(*command, cwd):
    result = call(*command, cwd=cwd)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_seeds(folder := tmp_path_factory.mktemp("files"))
    (folder / "model.py").write_text("def build():\n    import tensorflow\n")
    return folder


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that this is checked too."""
    succeed(sys.executable, "-m", "build", "--outdir", dist := tmp_path_factory.mktemp("dist"), cwd=ROOT)
    return next(dist.glob("*.whl"))


@pytest.fixture(scope="module")
def scripts(wheel):
    succeed(sys.executable, "-m", "venv", "venv", cwd=wheel.parent)
    scripts = wheel.parent / "venv" / ("Scripts" if os.name == "nt" else "bin")
    succeed(scripts / "pip", "install", wheel, cwd=wheel.parent)
    return scripts


def test_the_wheel_holds_the_package_and_nothing_else(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    sources = [
        path for top in ("tfinspect", "scenarios") for path in (ROOT / top).rglob("*.*") if path.suffix != ".pyc"
    ]
    expected = {"tfinspect/" + path.relative_to(ROOT).as_posix().removeprefix("tfinspect/") for path in sources}
    assert {name for name in names if ".dist-info/" not in name} == expected
    assert "tfinspect/py.typed" in names and any(name.endswith("/LICENSE") for name in names)


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        ("--version", 0, "tfinspect, version"),
        ("ls v1", 0, "Variable_5"),
        ("ls exported", 0, "weights/0"),
        ("show v2 words", 0, "bc"),
        ("stats model.keras", 0, "all intact and finite"),
        ("diff model.h5 model.keras", 0, "changed"),
        ("export sharded.weights.json -o out.safetensors", 0, "out.safetensors"),
        ("check v2 edited.meta --html out.html --logdir recorded", 1, "created in the other order"),
        ("fix v2 edited.meta -o out/model", 0, "out/model"),
        ("fix model.h5 model.keras -o out.weights.h5", 0, "out.weights.h5"),
        ("graph text.pbtxt --compare logs/graph", 0, "compute the same"),
        ("logs logs --clean cleaned", 0, "cleaned"),
        ("scalars logs", 0, "train,loss,59,"),
        ("run --list", 0, "auto_naming"),
        ("demo", 2, "pip install tensorflow"),
        ("check v2 model.py:build", 2, "pip install tensorflow"),
        ("ls s3://bucket/model", 2, "[s3]"),
    ],
)
def test_commands(scripts, folder, arguments, status, said):
    result = call(scripts / "tfinspect", *arguments.split(), cwd=folder)
    assert result.returncode == status and said in " ".join((result.stdout + result.stderr).split()), result


def test_the_tab(scripts, folder):
    with serving([scripts / "tensorboard"], folder) as address:

        def get(path):
            with urllib.request.urlopen(f"{address}data/{path}") as response:
                return response.read().decode()

        assert json.loads(get("plugins_listing"))["tfinspect"]["enabled"]
        assert "export" in get("plugin/tfinspect/index.js") and "{" in get("plugin/tfinspect/style.css")
        assert "in the other order" in get("plugin/tfinspect/check?checkpoint=v2/model&model=edited.meta")
