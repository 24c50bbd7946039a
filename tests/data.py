"""Real files and cases with known answers, which are kept outside the repository."""

import json
import os
from pathlib import Path

import pytest

_ROOT = Path(os.environ.get("TFINSPECT_TEST_DATA", "/nonexistent"))
_ABSENT = "TFINSPECT_TEST_DATA does not name a folder of real files"

needs_data = pytest.mark.skipif(not _ROOT.is_dir(), reason=_ABSENT)
CORPUS, CASES, MNIST = _ROOT / "corpus", _ROOT / "cases", _ROOT / "mnist"


def _items(folder, file, having):
    if not _ROOT.is_dir():
        return [pytest.param(None, None, marks=needs_data)]
    found = [(path.parent, json.loads(path.read_text())) for path in sorted(folder.glob(f"*/{file}"))]
    return [pytest.param(item, truth, id=item.name) for item, truth in found if having in truth]


def corpus_with(field):
    return pytest.mark.parametrize(("item", "truth"), _items(CORPUS, "truth.json", field))


each_case = pytest.mark.parametrize(("case", "expected"), _items(CASES, "expected.json", "sources"))
