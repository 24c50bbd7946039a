"""Writing repairs, telling the matcher what to do, and live sessions."""

import os

import numpy as np
import pytest
import tensorflow as tf

import tfinspect
from tests.graphs import (
    export,
    inputs,
    layer,
    net,
    same,
    save,
    scoped,
    session_of,
    sources,
    stock_restore,
    v1,
    values_in,
    variable,
)

SWAPPED = net(order=(1, 0, 2), optimizer=v1.train.AdamOptimizer)


@pytest.fixture(autouse=True)
def saved(here):
    export(SWAPPED)
    return save(net(optimizer=v1.train.AdamOptimizer))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_output_is_a_whole_checkpoint_that_checks_right(cli):
    assert cli("fix", "old", "new.meta", "-o", "out/").status == 0
    assert tf.train.latest_checkpoint("out") == "out/model.ckpt"
    assert cli("check", "out", "new.meta").status == 0


def test_overwrites_only_when_asked_and_never_an_input(here, cli):
    cli("fix", "old", "new.meta", "-o", "out/m")
    os.symlink("old", "alias")
    before = contents(here)
    assert "--force" in cli("fix", "old", "new.meta", "-o", "out/m").err
    for out in ("old/model.ckpt", "alias/model.ckpt", "old/", "old/model.ckpt.index", "new"):
        result = cli("fix", "old", "new.meta", "-o", out, "--force")
        assert result.status == 2 and "never modified" in result.err
    assert contents(here) == before
    assert cli("fix", "old", "new.meta", "-o", "out/m", "--force").status == 0


def test_refuses_a_model_that_has_nothing_in_common(here, cli):
    result = cli("fix", "old", export(lambda: variable(7, 7, name="other")), "-o", "out/")
    assert result.status == 1 and "No weight" in result.err
    assert not (here / "out").exists()


@pytest.mark.parametrize(
    "initial",
    [
        lambda: v1.py_func(lambda: np.float32(1), [], tf.float32, stateful=False),
        lambda: tf.strings.to_number(tf.io.read_file("x")),
    ],
)
def test_initializers_with_side_effects_are_not_run(initial):
    export(lambda: (net()(), v1.Variable(tf.reshape(initial(), []), name="extra")))
    with pytest.raises(tfinspect.RefusedError, match="not run from a file"):
        tfinspect.fix("old", "new.meta", "out/")


def test_new_variables_get_their_own_initial_values():
    def build():
        net()()
        first = v1.get_variable("first", [7, 7], initializer=v1.orthogonal_initializer(seed=1), use_resource=False)
        v1.Variable(2 * first.initialized_value(), name="second")
        v1.get_variable("parts", [9], initializer=v1.constant_initializer(3), partitioner=v1.fixed_size_partitioner(2))

    values = stock_restore(export(build), tfinspect.fix("old", "new.meta", "out/").path)
    assert np.allclose(values["first"] @ values["first"].T, np.eye(7), atol=1e-5)
    assert same(values["second"], 2 * values["first"])
    assert values["parts/part_1"].tolist() == [3] * 4


def test_printed_code_restores_correctly(cli, saved):
    build = net(order=(1, 0, 2), classes=5)
    code = cli("fix", "old", export(build), "--code").out
    with session_of(build) as (session, _):
        exec(code, {"tf": tf, "session": session})
        values = values_in(session)
    assert same(values["Variable"], saved["Variable_2"]) and values["Variable_4"].shape == (4, 5)
    assert "name='dense1_kernel' Variable_2 [4,4]" in " ".join(code.split())


@pytest.mark.parametrize(
    "text",
    [
        "Variable=Variable\nVariable_1=Variable_1",
        "\ufeff# keep these\r\n\r\n  Variable = Variable  # kernel\r\nVariable_1\t=\tVariable_1\r\n",
        '"Variable:0" = "Variable",\n\u2018Variable_1\u2019=Variable_1:0',
    ],
)
def test_map_files_as_people_type_them(here, text):
    (here / "map.txt").write_text(text, newline="")
    found = sources(tfinspect.check("old", "new.meta", map=here / "map.txt"))
    assert [found[name] for name in ("Variable", "Variable_1", "Variable/Adam")] == [
        "Variable",
        "Variable_1",
        "Variable/Adam",
    ]


@pytest.mark.parametrize(
    ("option", "said"),
    [
        (["--map", "Varible=Variable"], "Did you mean Variable?"),
        (["--map", "Variable=Variable_1"], "[4,4] and the saved tensor float32 [4]"),
        (["--map", "nothing/*=*"], "pairs no weight"),
        (["--map", "absent.txt"], "neither a VARIABLE=KEY rule nor a file"),
        (["--map", "Variable=Variable", "--map", "Variable=Variable_2"], "Keep one"),
        (["--new", "head/*"], "nothing named head/*"),
    ],
)
def test_mistaken_hints_are_errors(cli, option, said):
    result = cli("check", "old", "new.meta", *option)
    assert result.status == 2 and said in result.err


def test_pattern_overrides_the_wiring():
    assert (
        sources(tfinspect.check("old", export(scoped("tower", SWAPPED)), map="tower/*=*"))["tower/Variable"]
        == "Variable"
    )


@pytest.mark.parametrize("resource", [False, True])
def test_restore_into_a_live_session(saved, resource):
    with session_of(net(order=(1, 0, 2), classes=5, optimizer=v1.train.AdamOptimizer, use_resource=resource)) as (
        session,
        _,
    ):
        operations = len(session.graph.get_operations())
        assert tfinspect.restore("old", session).verdict == ("wrong" if resource else "fails")
        assert len(session.graph.get_operations()) == operations
        values = values_in(session)
    assert same(values["Variable"], saved["Variable_2"]) and same(values["Variable/Adam"], saved["Variable_2/Adam"])
    assert values["Variable_4"].shape == (4, 5)


def test_restore_assigns_nothing_if_it_refuses(here):
    data = here / "old/model.ckpt.data-00000-of-00001"
    data.write_bytes(data.read_bytes()[:-4] + b"oops")
    with session_of(SWAPPED) as (session, _):
        session.run(v1.global_variables_initializer())
        before = values_in(session)
        with pytest.raises(tfinspect.RefusedError):
            tfinspect.restore("old", session)
        assert all(same(value, before[name]) for name, value in values_in(session).items())


def test_restore_with_one_initial_value_for_several_variables(saved):
    with tf.Graph().as_default() as graph, v1.Session() as session:
        kernel, bias = tf.zeros([4, 4]), tf.zeros([4])
        hidden = tf.nn.relu(inputs() @ v1.Variable(kernel) + v1.Variable(bias))
        hidden = tf.tanh(hidden @ v1.Variable(kernel) + v1.Variable(bias))
        layer(4, 3)(hidden)
        tfinspect.restore("old", graph)
        assert all(same(value, saved[name]) for name, value in values_in(session).items())


def test_model_from_a_python_file(here, cli):
    (here / "model.py").write_text(
        "from tests.graphs import net\n\ndef build():\n    print('building')\n    net(order=(1, 0, 2))()\n\ndef "
        "broken():\n    1 / 0\n"
    )
    assert cli("check", "old", "model.py:build", "--json").json["verdict"] == "wrong"
    assert "model.py, line 8 raised ZeroDivisionError" in cli("check", "old", "model.py:broken").err
    assert "model.py:build" in cli("check", "old", "model.py").err


def test_builder_may_reset_the_default_graph(here, cli):
    source = "from tests.graphs import net, v1\n\ndef build():\n    v1.reset_default_graph()\n    net()()\n"
    (here / "model.py").write_text(source)
    assert cli("check", "old", "model.py:build").status == 0


def test_options_that_cannot_be_honoured(here, cli):
    assert "no moving averages" in cli("fix", "old", "new.meta", "-o", "out/", "--averages").err
    (here / "old/model.ckpt.data-00000-of-00001").write_bytes(b"cut")
    assert cli("fix", "old", "new.meta", "--code").status == 1
