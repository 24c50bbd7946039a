"""No damaged file gives a traceback, a hang, a runaway allocation or a wrong value."""

import subprocess
import sys

import pytest

from tests.fuzzing.seeds import write_seeds
from tests.fuzzing.targets import TARGETS
from tests.test_project import ROOT


@pytest.fixture(scope="module")
def seeds(tmp_path_factory):
    write_seeds(folder := tmp_path_factory.mktemp("seeds"))
    return folder


@pytest.mark.parametrize("target", TARGETS)
def test_damaged_files(seeds, target):
    result = subprocess.run(
        [sys.executable, "-m", "tests.fuzzing", seeds, target], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
