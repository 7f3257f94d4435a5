"""The contents of TensorBoard event files and NumPy files, made by those libraries' own writers."""

import io

import numpy as np
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.scalar.summary_v2 import scalar_pb
from tensorboard.plugins.text.summary_v2 import text_pb
from tensorboard.summary.writer.record_writer import RecordWriter


def event_file(scalars, as_tensors=False):
    """`scalars` holds a tag, a step and a value for each. TensorFlow 2 writes them as tensors, and PyTorch does not."""
    writer = RecordWriter(content := io.BytesIO())
    writer.write(Event(file_version="brain.Event:2").SerializeToString())
    writer.write(Event(summary=text_pb("notes", "0.5")).SerializeToString())
    for tag, step, value in scalars:
        summary = scalar_pb(tag, value) if as_tensors else Summary(value=[Summary.Value(tag=tag, simple_value=value)])
        writer.write(Event(step=step, summary=summary).SerializeToString())
    return content.getvalue()


def npy_file(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()
