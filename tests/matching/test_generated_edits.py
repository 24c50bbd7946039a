"""A sample of the generated edits. `python -m benchmarks.matching` runs many more."""

import pytest

from tests.generator import architectures, judge, keras_judge

CASES = [(judge, seed) for seed in range(0, 252, 7)] + [(keras_judge, seed) for seed in range(0, 360, 10)]
CASES += [(keras_judge, seed) for seed in (8086, 8278, 8528, 9090)]
CASES += [(architectures, seed) for seed in (2, 3, 10, 11)]


@pytest.mark.parametrize(
    ("kind", "seed"), CASES, ids=lambda value: getattr(value, "__name__", "").split(".")[-1] or value
)
def test_edited_model(kind, seed, tmp_path):
    outcome = kind.judge_seed(seed, tmp_path)
    if outcome.pair.shortest:
        assert not outcome.wrong and not outcome.truth_left_out
        assert outcome.verdict_agrees
    if outcome.pair.decidable:
        assert outcome.exact
        assert outcome.repaired or kind is architectures
