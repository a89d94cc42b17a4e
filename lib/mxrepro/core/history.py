"""A run's metrics, in `metrics.jsonl` and for TensorBoard."""

import json
import math
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from mxrepro.checkpoint.run_folder import METRICS_FILE
from mxrepro.utils.files import write_text

Row = dict[str, Any]  # One line of `metrics.jsonl`, as docs/runs.md describes it.


def read_history(folder: Path) -> Iterator[Row]:
    path = folder / METRICS_FILE
    if not path.is_file():
        return
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):  # A kill or a power cut can leave a broken line.
            yield json.loads(line)


class History:
    """Opens at `update`, and forgets what a broken run logged after its last checkpoint."""

    def __init__(self, folder: Path, update: int) -> None:
        # Importing tensorboardX changes the environment, so only training imports it.
        from mxrepro.core.tensorboard import EventFile

        self.opened_at = update
        self._path = folder / METRICS_FILE
        rows = [row for row in read_history(folder) if row["update"] <= update] if update else []
        write_text(self._path, "".join(json.dumps(row) + "\n" for row in rows))

        self._events = EventFile(folder.resolve() / "tensorboard")
        for row in rows:
            self._write_event(row)

    def validation_scores(self, image_set: str, fingerprint: str) -> dict[int, float]:
        """Return the headline scores since the test last changed, by the epochs trained."""
        scores = {}
        for row in read_history(self._path.parent):
            if row["phase"] != "val":
                continue
            # Version 0.2.0 recorded only the set's name.
            if row.get("fingerprint", row["set"]) in (fingerprint, image_set):
                scores[row["epoch"] + 1] = next(iter(row["values"].values())) or 0
            else:
                scores.clear()
        return scores

    def add(
        self,
        phase: str,
        epoch: int,
        update: int,
        values: Mapping[str, float | None],
        about: Mapping[str, str] | None = None,
    ) -> None:
        """Record the `values` of the `train`, `epoch` or `val` phase. `about` adds fields."""
        finite = {
            name: value if value is not None and math.isfinite(value) else None
            for name, value in values.items()
        }
        row: Row = {"phase": phase, "epoch": epoch, "update": update, "time": time.time()}
        row |= {"values": finite, **(about or {})}
        with open(self._path, "a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        self._write_event(row)

    def _write_event(self, row: Row) -> None:
        values = row["values"].items()
        scalars = {f"{row['phase']}/{name}": value for name, value in values if value is not None}
        self._events.write(scalars, row["update"], row["time"])

    def close(self) -> None:
        self._events.close()
