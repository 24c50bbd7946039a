import json

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import tfinspect
from tests.graphs import export, net, save
from tfinspect.views.recording import read_report


@pytest.fixture(autouse=True)
def swapped(here):
    save(net())
    export(net(order=(1, 0, 2)))


def test_recorded_report_reads_back_and_shows_in_a_plain_tensorboard(cli):
    cli("check", "old", "new.meta", "--logdir", "logs")
    report = tfinspect.check("old", "new.meta")
    assert tfinspect.record(report, "logs") == "logs/restore_check_2"
    assert read_report("logs/restore_check_1/report.tfinspect.json") == report
    run = EventAccumulator("logs/restore_check_1").Reload()
    assert b"WRONG" in run.Tensors("restore_check")[0].tensor_proto.string_val[0]
    devices = {node.name: node.device for node in run.Graph().node}
    assert (devices["Variable"], devices["Variable_4"]) == ("/device:WRONG:0", "/device:OK:0")


@pytest.mark.parametrize(
    ("content", "said"), [({"version": 2}, "newer tfinspect"), ({"version": 1, "report": []}, "damaged")]
)
def test_report_that_cannot_be_read(here, content, said):
    (here / "report.json").write_text(json.dumps(content))
    with pytest.raises(tfinspect.InputError, match=said):
        read_report("report.json")


def test_html_never_replaces_an_input(cli):
    assert "never modified" in cli("check", "old", "new.meta", "--html", "new.meta", "--force").err
