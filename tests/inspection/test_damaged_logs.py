"""What is read, and what a cleaned copy shows, after damage."""

import numpy as np
import pytest
import tensorflow as tf
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.histogram.summary_v2 import histogram_pb
from tensorboard.plugins.image.summary import pb as image_pb
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.plugins.text.summary_v2 import text_pb

import tfinspect
from tfinspect.formats.events import RunReader
from tfinspect.formats.records import framed


def steps_in(path):
    reader = RunReader()
    reader.add_file(str(path))
    events = reader.finish()
    assert len(events.gaps) == 1
    return events.scalars["loss"].step.tolist()


@pytest.mark.parametrize("claimed", [2000, 1_000_000])
def test_records_appended_after_a_torn_one_are_read(tmp_path, claimed):
    records = [
        framed(Event(wall_time=1, step=step, summary=scalar_pb("loss", step)).SerializeToString())
        for step in range(100)
    ]
    path = tmp_path / "events"
    path.write_bytes(b"".join([records[0], framed(b"x" * claimed)[:30], *records[1:]]))
    assert steps_in(path) == list(range(100))


def test_a_record_torn_anywhere_among_many_costs_only_itself(tmp_path):
    def record(step):
        return framed(Event(wall_time=1, step=step, summary=scalar_pb("loss", step)).SerializeToString())

    before, after = (b"".join(map(record, steps)) for steps in (range(100), range(101, 200)))
    for kept in range(1, len(record(100))):
        (path := tmp_path / "events").write_bytes(before + record(100)[:kept] + after)
        assert steps_in(path) == [*range(100), *range(101, 200)]
        cleaned = tfinspect.read_scalars(tfinspect.clean_logs(path, tmp_path / "clean", overwrite=True).path)
        assert (len(cleaned["."]["loss"].step), cleaned.gaps) == (199, [])


def write_and_damage(folder, summaries, word):
    """This writer names a tag's plugin in its first value alone."""
    with tf.Graph().as_default(), tf.compat.v1.summary.FileWriter(str(folder)) as writer:
        for step, summary in enumerate(summaries):
            writer.add_summary(summary.SerializeToString(), step)
    (path,) = folder.iterdir()
    path.write_bytes(path.read_bytes().replace(word, word.upper(), 1))
    return path


def test_a_tag_outlives_the_record_that_names_its_plugin(tmp_path):
    path = write_and_damage(tmp_path, [scalar_pb("loss", np.float32(step)) for step in range(100)], b"scalars")
    assert steps_in(path) == list(range(1, 100))


@pytest.mark.parametrize("count", [3, 300])
def test_later_damage_does_not_make_a_plain_tensor_a_scalar(tmp_path, count):
    plain = tf.compat.v1.Summary(value=[{"tag": "plain", "tensor": tf.make_tensor_proto(1.0)}])
    write_and_damage(tmp_path, [*[plain] * count, *[scalar_pb("loss", 1)] * count, *[plain] * count], b"scalars")
    assert list(tfinspect.read_scalars(tmp_path)["."]) == ["loss"]


@pytest.mark.parametrize(
    ("plugin", "write", "data"),
    [
        ("scalars", scalar_pb, 1.0),
        ("histograms", histogram_pb, [1.0, 2.0]),
        ("images", image_pb, np.zeros((1, 2, 2, 3), np.uint8)),
        ("text", text_pb, "hello"),
    ],
)
def test_cleaned_copy_names_the_lost_plugin_again(tmp_path, plugin, write, data):
    summary = write("tag", data)
    (value,) = summary.value
    write_and_damage(tmp_path / "run", [summary] * 5, plugin.encode())
    tfinspect.clean_logs(tmp_path / "run", tmp_path / "clean")
    loaded = EventAccumulator(str(tmp_path / "clean"), size_guidance={"tensors": 0}).Reload()
    assert list(loaded.PluginTagToContent(plugin)) == [value.tag]
    assert [each.step for each in loaded.Tensors(value.tag)] == [1, 2, 3, 4]
