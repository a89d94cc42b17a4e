"""Resuming: what may differ from the checkpoint, and which checkpoints make way."""

import logging
from pathlib import Path

from easydict import EasyDict

from mxrepro.checkpoint.file import Checkpoint, TrainingData, read_checkpoint
from mxrepro.checkpoint.run_folder import Position, RunFolder
from mxrepro.checkpoint.settings import differences
from mxrepro.errors import DataError

logger = logging.getLogger(__name__)

# These say where a run lies and where it goes on. They do not change what it learns.
_POSITION_KEYS = ("name", "output_path", "TRAIN.RESUME", "TRAIN.begin_epoch")


def resume_position(
    cfg: EasyDict, checkpoint: Checkpoint, saved_at: Position, updates_per_epoch: int
) -> Position:
    """Return where the run goes on, and warn of every setting that has changed."""
    logger.info('Resuming from "%s"', checkpoint.path)
    for key, (value, stored) in differences(cfg, checkpoint).items():
        if key not in _POSITION_KEYS:
            logger.warning("%s was %r and is now %r", key, stored, value)
    before = checkpoint.record.updates_per_epoch if checkpoint.record else updates_per_epoch
    if before != updates_per_epoch:
        logger.warning("an epoch had %d updates and now has %d", before, updates_per_epoch)
    return Position(saved_at.epoch, saved_at.batch * updates_per_epoch // before)


def resume_training_data(
    cfg: EasyDict, checkpoint: Checkpoint, images: frozenset[bytes]
) -> TrainingData:
    """Return the training data of the resumed run. Refuse other `images` than the checkpoint's."""
    before = checkpoint.record.training_data if checkpoint.record else None
    if before is None:
        return TrainingData(images)
    added = len(images - before.current)
    removed = len(before.current - images)
    if added or removed:
        change = (
            f"{checkpoint.path}: was trained on other images than {cfg.dataset.image_set} holds "
            f"now ({added} added, {removed} removed)"
        )
        if not cfg.TRAIN.allow_other_data:
            raise DataError(
                f"{change}; restore them, start again with --restart, or resume all the same "
                "with --set TRAIN.allow_other_data=true"
            )
        logger.warning("%s", change)
    return TrainingData(images, before.seen - images, before.changed + added + removed)


def replaced_checkpoints(run: RunFolder, start: Position | None, validates: bool) -> list[Path]:
    """Return the checkpoints that training from `start` would overwrite or leave out of date.

    A new run, with no `start`, replaces all. The best checkpoint stays if it is of an epoch up
    to `start`, and the run still `validates`.
    """
    if start is None:
        return sorted(run.path.glob("*.params"))
    replaced = [path for position, path in run.checkpoints().items() if position > start]
    if run.best.exists():
        best = read_checkpoint(run.best).record if validates else None
        if best is None or best.epoch > start.epoch:
            replaced.append(run.best)
    return replaced
