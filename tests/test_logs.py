"""`logs` and `scalars`, against real writers and TensorBoard's own loader."""

import csv
import io

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import tfinspect
from tests.data import corpus_with
from tests.graphs import net, save, session_of, v1

pytestmark = pytest.mark.usefixtures("here")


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
    "places", [(("train", "epoch_loss"), ("validation", "epoch_loss")), ((".", "loss"), (".", "val_loss"))]
)
def test_training_and_validation_parting_ways(places):
    steps = np.arange(40)
    for (run, tag), values in zip(places, (1 / (steps + 1), 0.3 + (steps - 12) ** 2 / 1000), strict=True):
        write(f"logs/{run}", {tag: values}, suffix=f".{tag}")
    (finding,) = tfinspect.logs("logs").findings
    assert "was lowest at step 12" in finding.text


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
