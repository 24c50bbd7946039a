"""`logs --clean` leaves out what a restart abandoned, and nothing else."""

import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

import tfinspect

pytestmark = pytest.mark.usefixtures("here")


def session(*points):
    """One process's event file. Each value is the number of files that came before."""
    number = len(tf.io.gfile.glob("run/*"))
    with (writer := tf.summary.create_file_writer("run", filename_suffix=f".{number}")).as_default():
        for tag, step in points:
            tf.summary.scalar(tag, number, step)
    writer.close()


def training(start, stop, **every):
    return [(tag, step) for step in range(start, stop) for tag, n in {"loss": 1, **every}.items() if step % n == 0]


def cleaned():
    """Each tag's steps, as TensorBoard loads the copy."""
    tfinspect.clean_logs("run", "clean")
    loaded = EventAccumulator("clean", size_guidance={"tensors": 0}).Reload()
    return {tag: [each.step for each in loaded.Tensors(tag)] for tag in loaded.PluginTagToContent("scalars")}


@pytest.mark.parametrize("one_file", [False, True])
@pytest.mark.parametrize(("stop", "expected"), [(60, [0, 25, 50]), (80, [0, 25, 50, 75])])
def test_seldom_written_tag_loses_its_abandoned_points(one_file, stop, expected):
    first, second = training(0, 110, val=25), [each for each in training(50, stop, val=25) if each != ("val", 50)]
    for points in [first + second] if one_file else [first, second]:
        session(*points)
    assert cleaned() == {"loss": list(range(stop)), "val": expected}


def test_several_restarts():
    session(*training(0, 100, val=20))
    session(*training(85, 95, val=20))
    session(*training(50, 55, val=20))
    assert cleaned() == {"loss": list(range(55)), "val": [0, 20, 40]}


def test_tags_that_count_something_else_are_kept():
    points = []
    for step in range(100):
        points += [("loss", step), *[("epoch", step // 10), ("by_samples", step * 32)] * (step % 10 == 0)]
    session(*points, *(("sweep", step) for step in range(0, 100, 10)))
    session(*training(5, 8))
    found = cleaned()
    assert {tag: len(steps) for tag, steps in found.items()} == {"loss": 8, "epoch": 10, "by_samples": 10, "sweep": 10}


def test_earlier_phase_keeps_its_own_tags():
    session(*training(0, 20, pretraining=1))
    session(*training(0, 5))
    assert cleaned() == {"loss": list(range(5)), "pretraining": list(range(20))}


def test_evaluating_again_abandons_no_training():
    session(*((tag, step) for step in range(20) for tag in ("val_loss", "loss")))
    session(*(("val_loss", step) for step in range(10, 20)))
    assert cleaned() == {"loss": list(range(20)), "val_loss": list(range(20))}


@pytest.mark.parametrize(
    "sessions",
    [
        pytest.param([[*range(10)] * 3], id="counted within each epoch"),
        pytest.param([[10, 40, 20, 30, 50]], id="out of order"),
        pytest.param([[*range(10), 4]], id="best step once more"),
        pytest.param([range(10), [0]], id="one value from another program"),
        pytest.param([range(20), [0, *range(20, 30)]], id="step 0 at each start"),
        pytest.param([range(20), range(3), range(20, 30)], id="false start"),
    ],
)
def test_steps_that_go_back_without_a_restart_lose_nothing(cli, sessions):
    for steps in sessions:
        session(*(("loss", step) for step in steps))
    assert cleaned() == {"loss": [step for steps in sessions for step in steps]}
    assert "Steps still go back in loss" in cli("logs", "run", "--clean", "again").words


def test_writers_side_by_side_lose_nothing():
    writers = [tf.summary.create_file_writer("run", filename_suffix=suffix) for suffix in "ab"]
    for step in range(10):
        for writer in writers:
            with writer.as_default():
                tf.summary.scalar("loss", 1, step)
    for writer in writers:
        writer.close()
    assert len(cleaned()["loss"]) == 20


def test_later_file_wins_whatever_its_name(here):
    for name, steps in (("z", (0, 10)), ("a", (5, 8))):
        session(*training(*steps))
        next(here.glob("run/events*")).rename(here / f"run/tfevents.{name}")
    tfinspect.clean_logs("run", "clean")
    assert tfinspect.read_scalars("clean")["."]["loss"].value.tolist() == [0] * 5 + [1] * 3
