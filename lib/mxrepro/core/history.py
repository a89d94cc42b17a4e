"""A run's metrics, in `metrics.jsonl` and for TensorBoard."""

import json
import math
import shutil
import time
from pathlib import Path
from typing import Any

from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from mxrepro.structures import Scores
from mxrepro.utils.files import write_text


class History:
    """Opens at `update`, forgetting what a broken run logged after its last checkpoint.

    Events are written from this thread, because tensorboardX's own writer thread dies
    on a full disk and leaves its caller waiting.
    """

    def __init__(self, folder: Path, update: int) -> None:
        self._path = folder / "metrics.jsonl"
        # A kill can leave a last line without its end.
        lines = self._path.read_bytes().split(b"\n")[:-1] if self._path.exists() and update else []
        rows = [row for row in map(json.loads, filter(None, lines)) if row["update"] <= update]
        write_text(self._path, "".join(json.dumps(row) + "\n" for row in rows))
        self._validated = {row["update"] for row in rows if row["phase"] == "val"}

        events = folder / "tensorboard"
        shutil.rmtree(events, ignore_errors=True)
        events.mkdir()
        self._events = RecordWriter(
            str(events.resolve() / f"events.out.tfevents.{int(time.time())}")
        )
        self._events.write(Event(file_version="brain.Event:2").SerializeToString())
        for row in rows:
            self._draw(row)

    def validated(self, update: int) -> bool:
        return update in self._validated

    def add(self, phase: str, epoch: int, update: int, values: Scores) -> None:
        """Record the `values` of the `train`, `epoch` or `val` phase."""
        finite = {k: v if v is not None and math.isfinite(v) else None for k, v in values.items()}
        row = {
            "phase": phase,
            "epoch": epoch,
            "update": update,
            "time": time.time(),
            "values": finite,
        }
        with open(self._path, "a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        self._draw(row)

    def _draw(self, row: dict[str, Any]) -> None:
        points = [
            Summary.Value(tag=f"{row['phase']}/{name}", simple_value=value)
            for name, value in row["values"].items()
            if value is not None
        ]
        event = Event(wall_time=row["time"], step=row["update"], summary=Summary(value=points))
        self._events.write(event.SerializeToString())
        self._events.flush()

    def close(self) -> None:
        self._events.close()
