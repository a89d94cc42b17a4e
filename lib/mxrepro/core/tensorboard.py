"""Writing scalars for TensorBoard."""

import shutil
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter


class EventFile:
    """A new file of events, which replaces all earlier ones in `folder`.

    Events are written from the calling thread, because tensorboardX's own writer thread dies
    on a full disk and leaves its caller waiting.
    """

    def __init__(self, folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        self._writer = RecordWriter(str(folder / f"events.out.tfevents.{int(time.time())}"))
        self._writer.write(Event(file_version="brain.Event:2").SerializeToString())

    def write(self, scalars: Mapping[str, float], step: int, wall_time: float) -> None:
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        event = Event(wall_time=wall_time, step=step, summary=Summary(value=values))
        self._writer.write(event.SerializeToString())
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
