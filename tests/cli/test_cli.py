import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import tfinspect
from tests.graphs import export, net, save, session_of, v1
from tfinspect.formats.checkpoint_writer import writing_checkpoint


@pytest.fixture(autouse=True)
def swapped(here):
    save(net(optimizer=v1.train.AdamOptimizer))
    export(net(order=(1, 0, 2), optimizer=v1.train.AdamOptimizer))


def test_report_leads_with_the_verdict_and_ends_with_the_repair(cli):
    result = cli("check", "old", "new.meta")
    lines = result.out.splitlines()
    assert result.status == 1
    assert lines[0].startswith("WRONG  Saver.restore raises nothing, yet gives 4 of 6 weights the wrong values")
    assert "Variable_2 [4,4] moved Variable_2 Variable 1st MatMul kernel" in result.words
    assert "Adam" not in result.out
    assert max(map(len, lines)) <= 80
    assert cli(*lines[-1].split()[1:]).status == 0


def test_json_has_a_row_for_every_variable(cli):
    report = cli("check", "old", "new.meta", "--json").json
    assert (report["verdict"], len(report["variables"]), report["unused"]) == ("wrong", 20, [])
    assert {"name": "Variable_2", "status": "moved", "loads": "Variable_2", "source": "Variable"}.items() <= report[
        "variables"
    ][0].items()


def test_model_in_every_kind_of_file():
    with session_of(net(order=(1, 0, 2))) as (session, _):
        session.run(v1.global_variables_initializer())
        tf.io.write_graph(session.graph, ".", "binary.pb", as_text=False)
        tf.io.write_graph(session.graph, ".", "text.pbtxt")
        v1.train.export_meta_graph("text.meta", as_text=True)
        v1.summary.FileWriter("events", session.graph).close()
        builder = v1.saved_model.Builder("saved_model")
        builder.add_meta_graph_and_variables(session, ["serve"])
        builder.save()
    with tf.Graph().as_default() as graph:
        net(order=(1, 0, 2))()
        tf.io.write_graph(graph, ".", "no_saver.pb", as_text=False)
    for model in (
        "binary.pb",
        "text.pbtxt",
        "text.meta",
        "events",
        "saved_model",
        "saved_model/saved_model.pb",
        "no_saver.pb",
        graph,
    ):
        report = tfinspect.check("old", model)
        assert [row.status for row in report.variables] == ["moved"] * 4 + ["ok"] * 2, model


@pytest.mark.parametrize(
    "command",
    [
        "ls old",
        "show old Variable",
        "stats old",
        "diff old old",
        "export old -o w.npz",
        "graph new.meta",
        "logs old",
        "check old new.meta",
        "fix old new.meta -o out/ --drop-optimizer",
    ],
)
def test_tensorflow_is_not_imported(command):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "tfinspect", *command.split()], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.stderr.splitlines()}
    assert result.stdout and "tfinspect" in imported
    assert not imported & {"tensorflow", "keras", "tf_keras"}


def test_names_from_files_stay_text(cli):
    with writing_checkpoint("odd", [], overwrite=False) as (writer, _):
        writer.add("[bold red]a\x1b[2J\nb", "float32", np.zeros(2, np.float32))
    assert r"[bold red]a\x1b[2J\nb" in cli("ls", "odd").out


def test_report_in_a_notebook_escapes_names():
    html = tfinspect.check("old", export(net(order=(1, 0, 2)), "<b>.meta"))._repr_html_()
    assert "WRONG" in html and "&lt;b&gt;" in html and "<b>" not in html


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["ls", "old/model"], "Did you mean old/model.ckpt?"),
        (["ls", "."], "Try ./old"),
        (["check", "old", "absent.meta"], "absent.meta: no such file"),
        (["fix", "old", "new.meta"], "-o OUT"),
    ],
)
def test_bad_usage_exits_2_with_a_remedy(cli, arguments, said):
    result = cli(*arguments)
    assert (result.status, result.out) == (2, "")
    assert said in result.err
