"""`logs --clean` leaves out what a restart replaced, and keeps everything else."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event

import tfinspect
from tfinspect.formats.records import framed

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


def steps_in(folder):
    """Each tag's steps, as TensorBoard loads them."""
    loaded = EventAccumulator(folder, size_guidance={"tensors": 0}).Reload()
    return {tag: [each.step for each in loaded.Tensors(tag)] for tag in loaded.PluginTagToContent("scalars")}


def cleaned():
    """The main run, and then the runs that were written apart."""
    apart = tfinspect.clean_logs("run", "clean").separated.get(".", [])
    return [steps_in(f"clean/{name}") for name in (".", *apart)]


def span(*bounds):
    return list(range(*bounds))


@pytest.mark.parametrize("one_file", [False, True])
def test_a_resumed_run_becomes_one_curve(one_file):
    first, second = training(0, 110, val=25), training(50, 130, val=25)
    for points in [first + second] if one_file else [first, second]:
        session(*points)
    assert cleaned() == [{"loss": span(130), "val": span(0, 130, 25)}]
    found = tfinspect.read_scalars("clean")["."]["loss"]
    assert one_file or found.value.tolist() == [0] * 50 + [1] * 80


@pytest.mark.parametrize(
    ("sessions", "expected"),
    [
        pytest.param([span(1000), span(3)], [span(1000), span(3)], id="false start afterwards"),
        pytest.param([span(3), span(50)], [span(50), span(3)], id="false start before"),
        pytest.param([span(20), span(3), span(20, 30)], [span(30), span(3)], id="false start between"),
        pytest.param([span(20), span(3), span(15, 30)], [span(30), span(3)], id="false start, then resumed"),
        pytest.param([span(50) + span(3)], [span(50), span(3)], id="false start with the same writer"),
        pytest.param([span(50), span(50)], [span(50), span(50)], id="trained twice"),
        pytest.param([span(90), span(9), span(7, 99)], [span(99), span(90)], id="second training resumed"),
        pytest.param([span(100), span(50, 53)], [span(100), span(50, 53)], id="resumed and stopped at once"),
        pytest.param([span(100), span(60, 80)], [span(80), span(80, 100)], id="rolled back, and not caught up"),
        pytest.param([span(100), span(60, 65), span(63, 120)], [span(120)], id="resumed twice"),
        pytest.param([span(99), span(50, 55), span(50, 60), span(50, 120)], [span(120)], id="crashed again and again"),
        pytest.param([span(0, 99, 10), span(55, 120, 10)], [span(0, 51, 10) + span(55, 120, 10)], id="other steps"),
        pytest.param([span(1, 50), [2, 3]], [span(1, 50), [2, 3]], id="early checkpoints again"),
        pytest.param([span(50), [2, 25, 49]], [span(50), [2, 25, 49]], id="a sample of the checkpoints again"),
        pytest.param([span(51), span(2, 51, 2)], [span(51), span(2, 51, 2)], id="every other checkpoint again"),
        pytest.param([[1], [3], [5], [2], [7]], [[1, 3, 5, 7], [2]], id="a process for each checkpoint"),
        pytest.param([span(10), [0]], [span(10), [0]], id="one value from another program"),
    ],
)
def test_segments(sessions, expected):
    for steps in sessions:
        session(*(("loss", step) for step in steps))
    assert cleaned() == [{"loss": steps} for steps in expected]


def test_a_segment_takes_all_its_tags_along(cli):
    session(*training(0, 20, pretraining=1))
    session(*training(0, 5, tuning=2))
    assert cleaned() == [{"loss": span(20), "pretraining": span(20)}, {"loss": span(5), "tuning": [0, 2, 4]}]
    assert "Written apart, as 1 run: segment_1." in cli("logs", "run", "--clean", "again").words


def test_tags_that_count_something_else_are_kept():
    points = []
    for step in range(100):
        points += [("loss", step), *[("epoch", step // 10), ("by_samples", step * 32)] * (step % 10 == 0)]
    session(*points, *(("sweep", step) for step in range(0, 100, 10)))
    session(*training(5, 100), ("sweep", 0), ("sweep", 10))
    (found,) = cleaned()
    counts = {tag: len(steps) for tag, steps in found.items()}
    assert counts == {"loss": 100, "epoch": 10, "by_samples": 10, "sweep": 12}


@pytest.mark.parametrize(("again", "apart"), [(span(10, 20), []), (span(5, 18), [{"val_loss": span(5, 18)}])])
def test_evaluating_again_shortens_no_curve(again, apart):
    session(*((tag, step) for step in range(20) for tag in ("val_loss", "loss")))
    session(*(("val_loss", step) for step in again))
    assert cleaned() == [{"loss": span(20), "val_loss": span(20)}, *apart]


@pytest.mark.parametrize(
    "sessions",
    [
        pytest.param([[*range(10)] * 3], id="counted within each epoch"),
        pytest.param([[10, 40, 20, 30, 50]], id="out of order"),
        pytest.param([[*range(10), 4]], id="best step once more"),
        pytest.param([range(20), [0, *range(20, 30)]], id="step 0 at each start"),
    ],
)
def test_steps_that_go_back_without_a_restart_stay(cli, sessions):
    for steps in sessions:
        session(*(("loss", step) for step in steps))
    assert cleaned() == [{"loss": [step for steps in sessions for step in steps]}]
    assert "Steps still go back in loss" in cli("logs", "run", "--clean", "again").words


def test_writers_side_by_side_replace_nothing():
    writers = [tf.summary.create_file_writer("run", filename_suffix=suffix) for suffix in "ab"]
    for step in range(10):
        for number, writer in enumerate(writers):
            with writer.as_default():
                tf.summary.scalar("loss", 1, step + number)
    for writer in writers:
        writer.close()
    assert cleaned() == [{"loss": span(10)}, {"loss": span(1, 11)}]


def test_later_file_wins_whatever_its_name(here):
    for name, steps in (("z", (0, 10)), ("a", (5, 8))):
        session(*training(*steps))
        next(here.glob("run/events*")).rename(here / f"run/tfevents.{name}")
    tfinspect.clean_logs("run", "clean")
    assert tfinspect.read_scalars("clean")["."]["loss"].value.tolist() == [0] * 5 + [1] * 3


SEGMENT = st.tuples(st.integers(0, 30), st.integers(1, 25), st.sampled_from(["a", "ab", "b"]), st.booleans())


@given(st.lists(SEGMENT, min_size=1, max_size=7))
def test_a_point_is_dropped_only_if_its_step_was_written_again(tmp_path_factory, segments):
    """Each point's value is the time at which it was written."""
    folder, written, file = tmp_path_factory.mktemp("run"), {}, 0
    for first, length, tags, new_file in segments:
        file += new_file
        with open(folder / f"tfevents.{file}", "ab") as out:
            for step in range(first, first + length):
                event = Event(step=step, wall_time=len(written))
                for tag in tags:
                    event.summary.value.add(tag=tag, simple_value=len(written))
                    written[len(written)] = tag, step
                out.write(framed(event.SerializeToString()))
    result = tfinspect.clean_logs(folder, folder / "clean")
    copy = tfinspect.read_scalars(result.path)
    kept = Counter(copy.columns()["value"].astype(int).tolist())
    assert set(kept.values()) == {1} and not copy.gaps
    assert (result.values_kept, result.values_replaced) == (len(kept), len(written) - len(kept))
    latest = {written[value]: value for value in sorted(kept)}
    assert all(latest.get(point, -1) >= value for value, point in written.items())


def test_cleaning_into_the_logdir_again(cli):
    session(*training(0, 20))
    session(*training(0, 3))
    arguments = ("logs", "run", "--clean", "run/clean", "--json")
    first = cli(*arguments).json
    assert "already exists" in cli(*arguments).err
    assert cli(*arguments, "--force").json == first
    assert set(tfinspect.read_scalars("run")) == {".", "clean", "clean/segment_1"}
    assert "never modified" in cli("logs", "run/clean", "--clean", "run/clean", "--force").err


def test_force_leaves_no_run_of_the_earlier_copy():
    session(*training(0, 20))
    session(*training(0, 3))
    tfinspect.clean_logs("run", "clean")
    next(Path("run").glob("*.1")).unlink()
    tfinspect.clean_logs("run", "clean", overwrite=True)
    assert list(tfinspect.read_scalars("clean")) == ["."]


def test_one_of_several_cleanings_succeeds():
    for name in "abcd":
        session(*training(0, 5))
        os.renames("run", f"logs/{name}")
    with ThreadPoolExecutor(4) as pool:
        started = [pool.submit(tfinspect.clean_logs, "logs", "clean") for _ in range(4)]
    assert sum(future.exception() is None for future in started) == 1
    assert sorted(os.listdir("clean")) == list("abcd")
