import pytest
import tensorflow as tf

import tfinspect
from tests.data import each_case
from tests.graphs import same, sources, stock_restore


@each_case
def test_verdict_and_sources(case, expected):
    report = tfinspect.check(case / "saved", case / "model.meta")
    if expected["tensorflow"] == "restores":
        assert report.verdict == ("right" if all(name == key for name, key in expected["sources"].items()) else "wrong")
    else:
        assert report.verdict == "fails"
        assert expected["tensorflow"] in {failure.error for failure in report.failures}
    if expected["decidable"]:
        assert sources(report) == expected["sources"]
        assert all(row.status != "ambiguous" for row in report.variables)
    else:
        assert any(row.status == "ambiguous" for row in report.variables)
        for row in report.variables:
            assert expected["sources"][row.name] in ((*row.candidates, None) if row.candidates else (row.source,))


@each_case
def test_repair_restores_in_stock_tensorflow(case, expected, tmp_path):
    new = []
    if not expected["decidable"]:
        with pytest.raises(tfinspect.RefusedError):
            tfinspect.fix(case / "saved", case / "model.meta", tmp_path / "out")
        new = [name for name, key in expected["sources"].items() if key is None and "/" not in name]
    tfinspect.fix(case / "saved", case / "model.meta", tmp_path / "out", new=new)
    restored = stock_restore(case / "model.meta", tmp_path / "out")
    saved = tf.train.load_checkpoint(str(case / "saved/model.ckpt"))
    for name, key in expected["sources"].items():
        assert key is None or same(restored[name], saved.get_tensor(key)), name
    assert tfinspect.check(tmp_path / "out", case / "model.meta").verdict == "right"
