"""A sample of the generated edits. `python -m benchmarks.matching` runs many more."""

import pytest

from tests.generator.judge import judge
from tests.generator.specs import draw_pair


@pytest.mark.parametrize("seed", range(0, 120, 3))
def test_edited_model(seed, tmp_path):
    outcome = judge(draw_pair(seed), tmp_path)
    assert not outcome.wrong
    assert outcome.verdict_agrees
    if outcome.pair.decidable:
        assert outcome.exact
        assert outcome.repaired
