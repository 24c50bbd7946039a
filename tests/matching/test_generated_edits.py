"""A sample of the generated edits. `python -m benchmarks.matching` runs many more."""

import pytest

from tests.generator import judge, keras_judge


@pytest.mark.parametrize("seed", range(0, 108, 3))
@pytest.mark.parametrize("kind", [judge, keras_judge], ids=["graphs", "keras"])
def test_edited_model(kind, seed, tmp_path):
    outcome = kind.judge_seed(seed, tmp_path)
    assert not outcome.wrong
    assert outcome.verdict_agrees
    if outcome.pair.decidable:
        assert outcome.exact
        assert outcome.repaired
