import numpy as np
import pytest
import tensorflow as tf
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.plugins.scalar.summary_v2 import scalar_pb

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


def test_a_tag_outlives_the_record_that_names_its_plugin(tmp_path):
    with tf.Graph().as_default(), tf.compat.v1.summary.FileWriter(str(tmp_path)) as writer:
        for step in range(100):
            writer.add_summary(scalar_pb("loss", np.float32(step)).SerializeToString(), step)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes().replace(b"scalars", b"scalarz", 1))
    assert steps_in(path) == list(range(1, 100))
