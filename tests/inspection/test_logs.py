"""`logs` and `scalars`, against real writers and TensorBoard's own loader."""

import csv
import io
import json

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorflow.core.framework.tensor_pb2 import TensorProto

import tfinspect
from tests.data import corpus_with
from tests.graphs import net, save, session_of, v1

pytestmark = pytest.mark.usefixtures("here")
FALLING, RISING_AGAIN = 1 / np.arange(1, 41), 0.3 + (np.arange(40) - 12) ** 2 / 1000


def write(folder, curves, steps=None, suffix=".a"):
    """As TensorFlow 2 and Keras write: a record for each point."""
    with (writer := tf.summary.create_file_writer(folder, filename_suffix=suffix)).as_default():
        for number, step in enumerate(range(len(next(iter(curves.values())))) if steps is None else steps):
            for tag, values in curves.items():
                tf.summary.scalar(tag, values[number], step)
    writer.close()


def write_merged(folder, curves, steps):
    """As TensorFlow 1 writes: a record for each step, and now and then something large."""
    with tf.Graph().as_default(), v1.summary.FileWriter(folder) as writer:
        for number, step in enumerate(steps):
            writer.add_summary(
                v1.Summary(value=[{"tag": tag, "simple_value": each[number]} for tag, each in curves.items()]), step
            )
            if number % 50 == 0:
                writer.add_summary(
                    v1.Summary(value=[{"tag": "picture", "image": {"encoded_image_string": bytes(5000)}}]), step
                )


def tensor_of(value):
    return TensorProto.FromString(value.tensor.SerializeToString())


def texts(logdir):
    return [each.text for each in tfinspect.logs(logdir).findings]


def kinds(logdir):
    return [each.kind for each in tfinspect.logs(logdir).findings]


@corpus_with("events")
def test_real_event_files(item, truth, cli):
    for name, expected in truth["events"].items():
        found = tfinspect.read_scalars(item / name).get(".", {})
        summary = {
            tag: {"count": len(each.step), "last_step": each.step[-1], "last_value": each.value[-1]}
            for tag, each in found.items()
        }
        assert summary == expected["scalars"], name
    points = sum(each["count"] for file in truth["events"].values() for each in file["scalars"].values())
    assert len(cli("scalars", item).out.splitlines()) == points + 1
    assert ("restart" in kinds(item)) >= any(file["steps_go_back"] for file in truth["events"].values())


@corpus_with("events")
def test_every_real_point_is_as_tensorboard_loads_it(item, truth):
    expected, plugins = {}, {}
    for path in sorted(item.rglob("*tfevents*")):
        run = path.parent.relative_to(item).as_posix()
        for event in EventFileLoader(str(path)).Load():
            for value in event.summary.value:
                if plugins.setdefault((run, value.tag), value.metadata.plugin_data.plugin_name) == "scalars":
                    point = event.step, event.wall_time, tf.make_ndarray(tensor_of(value)).item()
                    expected.setdefault(run, {}).setdefault(value.tag, []).append(point)
    found = tfinspect.read_scalars(item)
    np.testing.assert_equal(
        {run: {tag: list(zip(*series, strict=True)) for tag, series in tags.items()} for run, tags in found.items()},
        expected,
    )


@pytest.mark.parametrize("writer", [write, write_merged])
def test_every_point_in_the_order_written(writer):
    steps = [*range(-20, 1500), *range(100, 300), *range(2**40, 2**40 + 30)]
    random = np.random.default_rng(0)
    curves = {
        tag: random.choice(np.float32([0, np.inf, *random.normal(size=50)]), len(steps))
        for tag in ("loss", "less", "a/longer/tag")
    }
    writer("logs/run", curves, steps)
    found = tfinspect.read_scalars("logs")
    assert found["run"].keys() == curves.keys() and not found.gaps
    for tag, values in curves.items():
        assert found["run"][tag].step.tolist() == steps and np.array_equal(found["run"][tag].value, values)
    assert {len(column) for column in found.columns().values()} == {3 * len(steps)}


def test_damage_costs_only_the_records_that_it_hits(here):
    write("run", {"loss": np.arange(300.0)})
    (path,) = (here / "run").iterdir()
    intact = path.read_bytes()

    @given(st.integers(0, len(intact) - 1), st.sampled_from(["flip", "zero", "cut"]))
    def damage(at, how):
        harmed = {
            "flip": bytes([intact[at] ^ 4]) + intact[at + 1 :],
            "zero": bytes(100) + intact[at + 100 :],
            "cut": b"",
        }[how]
        path.write_bytes(intact[:at] + harmed)
        found = tfinspect.read_scalars("run")
        steps, _, values = found.get(".", {}).get("loss", ([], [], []))
        assert np.array_equal(steps, values) and list(steps) == sorted(set(steps))
        if how == "cut":  # a file that is still being written is normal
            assert not found.gaps and list(steps) == list(range(len(steps)))
        else:
            assert found.gaps and len(steps) >= 300 - (1 if how == "flip" else 3)

    damage()


def test_csv_keeps_tags_as_text(cli):
    write_merged("run", {"=cmd()": [0.5], 'a,"b"': [1.5]}, [7])
    rows = list(csv.DictReader(io.StringIO(cli("scalars", "run").out)))
    assert [(row["run"], row["tag"], row["step"], row["value"]) for row in rows] == [
        (".", "'=cmd()", "7", "0.5"),
        (".", 'a,"b"', "7", "1.5"),
    ]


@pytest.mark.parametrize("sign", "=+-@")
def test_csv_keeps_formulas_as_text(cli, sign):
    write_merged(f"logs/{sign}run", {f"{sign}1+1": [-0.5]}, [-7])
    (row,) = csv.DictReader(io.StringIO(cli("scalars", "logs").out))
    assert (row["run"], row["tag"], row["step"], row["value"]) == (f"'{sign}run", f"'{sign}1+1", "-7", "-0.5")


def test_long_run_keeps_its_order_in_strict_json(cli):
    values = [*range(45_000), np.inf]
    write_merged("run", {"loss": values}, range(len(values)))
    found = json.loads(cli("scalars", "run", "--json").out, parse_constant=pytest.fail)
    loss = found["runs"]["."]["loss"]
    assert (loss["step"], loss["value"], found["gaps"]) == (list(range(len(values))), [*values[:-1], "inf"], [])


@pytest.mark.parametrize(
    ("arguments", "existing"),
    [
        (["logs", "--match"], "loss"),
        (["scalars", "--match"], "loss"),
        (["logs", "--run"], "first"),
        (["scalars", "--run"], "first"),
        (["logs", "--clean", "out", "--run"], "first"),
    ],
)
def test_filter_that_matches_nothing(cli, arguments, existing):
    write("logs/first", {"loss": [1.0]})
    result = cli(*arguments, "nope", "logs")
    assert (result.status, result.out) == (2, "")
    assert f"{arguments[-1]} 'nope' matches no" in result.err and f"It has '{existing}'." in result.err


def test_filter_need_not_match_in_every_run():
    write("logs/a", {"loss": [1.0], "rate": [1.0]})
    write("logs/b", {"rate": [1.0]})
    assert {run: list(tags) for run, tags in tfinspect.read_scalars("logs", match="loss").items()} == {"a": ["loss"]}
    assert not tfinspect.logs("logs", match="loss").findings
    with pytest.raises(tfinspect.InputError, match="chosen runs"):
        tfinspect.read_scalars("logs", match="loss", runs="b")


def test_long_names_fit_80_columns(cli):
    logdir = "folder" * 20
    write(f"{logdir}/{'run' * 40}", {"scope/" * 20 + "loss": [1, np.nan], "\u640d\u5931" * 30: [1, 2]})
    for arguments in ([], ["--clean", "clean" * 30]):
        assert max(map(cell_len, cli("logs", logdir, *arguments).out.splitlines())) <= 80


def test_healthy_run_has_no_findings(cli):
    falling = 1 / np.arange(1, 201) ** 0.5 + np.random.default_rng(0).uniform(0, 0.03, 200)
    write("logs/train", {"loss": falling})
    write("logs/validation", {"loss": falling + 0.1})
    save(net(), "logs/model.ckpt", global_step=5)
    result = cli("logs", "logs")
    assert result.status == 0 and "checkpoints: model.ckpt-5" in result.out and "loss 200 0..199" in result.words


def test_first_nan_and_the_jump_before_it():
    write("run", {"accuracy": [0.5] * 25 + [np.nan], "loss": [1.0] * 20 + [8, 90, 1e9, np.inf, np.nan, np.nan]})
    (finding,) = tfinspect.logs("run").findings
    assert finding.text.startswith(
        "loss is first infinite at step 23. It jumped at step 20, from 1 to as much as 1e+09."
    )


@pytest.mark.parametrize(
    ("tag", "values", "expected"),
    [
        ("best_loss", [np.inf, 1, 0.5], []),
        ("bestScore", [-np.inf] * 3, []),
        ("precision", [np.nan, np.nan, 0.5], []),
        ("best_loss", [np.inf, 1, np.nan], ["best_loss is first NaN at step 2."]),
        ("perplexity", [np.inf, 1, np.inf], ["perplexity is first infinite at step 2."]),
        ("loss", [np.nan] * 3, ["loss is first NaN at step 0."]),
    ],
)
def test_placeholder_is_no_fault(tag, values, expected):
    write("run", {tag: values})
    assert texts("run") == expected


def test_jump_in_another_tag():
    write("run", {"loss": [1, 0.9, 0.8, 0.7, 0.6, 0.5, np.nan], "grad_norm": [1, 1, 1, 1, 50, 9e3, np.nan]})
    assert texts("run") == [
        "loss is first NaN at step 6. Before that, grad_norm jumped at step 4, from 1 to as much as 9000. "
        "grad_norm is also NaN or infinite, then or later."
    ]


def test_tags_that_merely_rise_or_jump_later_are_not_blamed():
    steps = np.arange(20.0)
    rising = {"warm_up": steps / 1000, "seen": steps**2 / 10 + 1, "later": np.where(steps > 16, 1e6, 1)}
    write("run", {"loss": np.where(steps < 15, 1, np.nan), **rising})
    write("run", {"long_ago": [1, 1, 1, 1, 500]}, suffix=".b")
    assert texts("run") == ["loss is first NaN at step 15."]


@pytest.mark.parametrize(
    ("training", "held_out", "paired"),
    [
        ("train:epoch_loss", "validation:epoch_loss", True),
        (".:loss", ".:val_loss", True),
        (".:trainLoss", ".:valLoss", True),
        (".:CELossTrain", ".:CELossVal", True),
        ("test_1:loss", "test_1:val_loss", True),
        ("eval_model:loss", "eval_model:val_loss", True),
        ("train_1:loss", "test_1:loss", True),
        ("train1:train_loss", "test1:test_loss", True),
        ("dev/train:loss", "dev/test:loss", True),
        (".:loss", "eval_model:loss", True),
        ("train:loss", "eval_model:loss", True),
        ("train_1:loss", "test_2:loss", False),
        ("train:loss", "test_dropout:loss", False),
        ("a/train:loss", "b/validation:loss", False),
        (".:loss", ".:value_loss", False),
    ],
)
def test_training_and_validation_parting_ways(training, held_out, paired):
    for place, values in ((training, FALLING), (held_out, RISING_AGAIN)):
        run, tag = place.split(":")
        write(f"logs/{run}", {tag: values}, suffix=f".{tag}")
    assert ["was lowest at step 12" in text for text in texts("logs")] == [True] * paired


def test_cleaned_copy_of_a_restarted_and_damaged_run(here, cli):
    write("logs/run", {"loss": np.zeros(100)})
    write("logs/run", {"loss": np.ones(20)}, range(60, 80), ".b")
    for suffix in "ab":  # within one second, TensorFlow's names do not sort in the order written
        next(here.glob(f"logs/run/*.{suffix}")).rename(here / f"logs/run/tfevents.{suffix}")
    first = here / "logs/run/tfevents.a"
    first.write_bytes(first.read_bytes()[:1000] + bytes(30) + first.read_bytes()[1030:])
    findings = tfinspect.logs("logs").findings
    assert [each.kind for each in findings] == ["damage", "restart"]
    assert "0 to 99 and 60 to 79. Steps 60 to 79 were written again" in findings[1].text
    assert "mix" in cli("logs", "logs", "--clean", "logs").err
    assert cli("logs", "logs", "--clean", "clean").status == 0 and kinds("clean") == []
    loaded = EventAccumulator("clean/run", size_guidance={"tensors": 0}).Reload().Tensors("loss")
    assert len(loaded) >= 78 and all(tf.make_ndarray(each.tensor_proto) == (each.step >= 60) for each in loaded)


def test_why_tensorboard_would_show_nothing(here, cli):
    write("runs/first", {"loss": [1.0]})
    (here / "logs").mkdir()
    assert "There are event files in runs/first" in cli("logs", "logs").words
    assert "There are event files in runs/first" in cli("logs", "typo").words
    with session_of(lambda: (net()(), tf.constant(np.arange(3e6, dtype=np.float32), name="table"))) as (session, _):
        v1.summary.FileWriter("logs", session.graph).close()
    assert kinds("logs") == ["no_summaries", "huge_constant"]
