"""The folder of a run: where its files lie, and how checkpoints are saved, pruned and moved.

`<prefix>-0003.params` follows three epochs, and `<prefix>-0003+120.params` 120 more updates.
The `.states` file beside each is written first, so a `.params` file marks a whole pair.
"""

import logging
import re
import shutil
import tempfile
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from easydict import EasyDict

from mxrepro.checkpoint.file import Checkpoint, Record, read_checkpoint, write_checkpoint
from mxrepro.dataset.imdb import IMDB
from mxrepro.structures import Arrays
from mxrepro.utils.files import atomic_write

logger = logging.getLogger(__name__)

CONFIG_FILE = "config.yaml"
METRICS_FILE = "metrics.jsonl"
EXPORT_FILE = "export.json"
CHECKPOINT_NAME = re.compile(r"(?P<prefix>.+)-((?P<epoch>\d{4,})(\+(?P<batch>\d+))?|best)\.params")
_REPLACED = "replaced-"


class Position(NamedTuple):
    """A point in a run: after `epoch` whole epochs and `batch` more updates."""

    epoch: int = 0
    batch: int = 0


def set_folder(cfg: EasyDict, image_set: str) -> Path:
    """Return `<output_path>/<name>/<image set>`."""
    return Path(cfg.output_path).expanduser() / cfg.name / IMDB.folder_name(image_set)


def weights_in(folder: Path) -> list[Path]:
    """Return the `.params` files in `folder`, or else those of the runs one level below it."""
    return list(folder.glob("*.params")) or [
        path
        for path in folder.glob("*/*.params")
        if not path.parent.name.startswith((_REPLACED, "."))
        and not path.with_name(EXPORT_FILE).exists()
    ]


def new_replaced_folder(parent: Path) -> Path:
    """Make `replaced-<date>-…` in `parent`, for files that would otherwise be overwritten."""
    folder = Path(tempfile.mkdtemp(prefix=time.strftime(f"{_REPLACED}%Y-%m-%d-"), dir=parent))
    folder.chmod(parent.stat().st_mode)
    return folder


class RunFolder:
    """The checkpoints in `path` whose names start with `prefix`."""

    def __init__(self, path: Path, prefix: str) -> None:
        self.path = path
        self.prefix = prefix
        self.best = path / f"{prefix}-best.params"

    @classmethod
    def of(cls, cfg: EasyDict) -> "RunFolder":
        return cls(set_folder(cfg, cfg.dataset.image_set), cfg.TRAIN.model_prefix)

    def checkpoints(self) -> dict[Position, Path]:
        """Return all checkpoints but the best, oldest first."""
        found = {}
        for path in self.path.glob("*.params"):
            name = CHECKPOINT_NAME.fullmatch(path.name)
            if name and name["prefix"] == self.prefix and name["epoch"]:
                found[Position(int(name["epoch"]), int(name["batch"] or 0))] = path
        return dict(sorted(found.items()))

    def epochs(self) -> dict[int, Path]:
        """Return the checkpoints of whole epochs, oldest first."""
        return {epoch: path for (epoch, batch), path in self.checkpoints().items() if batch == 0}

    def save(self, arrays: Arrays, state: Arrays, record: Record) -> None:
        """Write a checkpoint, then remove the mid-epoch ones that it follows."""
        stem = f"{self.prefix}-{record.epoch:04d}"
        if record.batch:
            stem += f"+{record.batch}"
        params = self.path / f"{stem}.params"
        states = self.path / f"{stem}.states"
        write_checkpoint(states, state, replace(record, training_data=None))
        write_checkpoint(params, arrays, record)
        level = logging.DEBUG if record.batch else logging.INFO
        logger.log(level, 'Saved checkpoint to "%s"', params)
        logger.debug('Saved optimizer state to "%s"', states)

        for position, path in self.checkpoints().items():
            if position.batch and path != params:
                path.unlink()
        # This includes what a kill can leave: a lone .states file, or a half-written file.
        leftover = rf"{re.escape(self.prefix)}-\d+\+\d+\.states|\..*\.(params|states)\.partial"
        for path in self.path.iterdir():
            if re.fullmatch(leftover, path.name) and path != states:
                path.unlink()

    def prune(self, keep: int, test_epoch: int | str) -> None:
        """Remove all epochs but the last `keep` and `test_epoch`. A `keep` of 0 keeps all."""
        if keep == 0:
            return
        for epoch, path in list(self.epochs().items())[:-keep]:
            if epoch != test_epoch:
                path.with_suffix(".states").unlink(missing_ok=True)
                path.unlink()

    def save_best(self, epoch: int) -> None:
        """Make the best checkpoint a copy of an epoch's."""
        with open(self.epochs()[epoch], "rb") as original, atomic_write(self.best) as copy:
            shutil.copyfileobj(original, copy)
        logger.info('Saved best checkpoint to "%s"', self.best)

    def optimizer_state(self, checkpoint: Checkpoint) -> Arrays:
        """Return the state that was saved with a checkpoint, or warn that there is none."""
        path = checkpoint.path.with_suffix(".states")
        if checkpoint.record and path.exists():
            return read_checkpoint(path).arrays
        reason = "is missing" if checkpoint.record else "would be a pickle, which is not read"
        logger.warning("%s %s: resuming with fresh momentum", path, reason)
        return {}

    def new_archive(self) -> Path:
        """Make a folder for replaced checkpoints, with a copy of their settings and metrics."""
        folder = new_replaced_folder(self.path)
        for name in (METRICS_FILE, CONFIG_FILE):
            if (self.path / name).exists():
                shutil.copy(self.path / name, folder)
        return folder

    def move_aside(self, checkpoints: Sequence[Path]) -> None:
        """Move checkpoints, given oldest first, into a folder of their own."""
        if not checkpoints:
            return
        folder = self.new_archive()
        for path in reversed(checkpoints):
            for file in (path, path.with_suffix(".states")):
                if file.exists():
                    file.rename(folder / file.name)
        logger.warning("moved %d earlier checkpoints to %s", len(checkpoints), folder)
