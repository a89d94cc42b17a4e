"""Scoring the validation set after each epoch, and keeping the best checkpoint."""

import logging
import shutil
from collections.abc import Sequence
from typing import TYPE_CHECKING

from mxrepro.checkpoint.choice import choose_best_epoch
from mxrepro.checkpoint.file import Checkpoint, read_checkpoint
from mxrepro.checkpoint.run_folder import RunFolder
from mxrepro.core.held_out import HeldOutSet
from mxrepro.core.history import History
from mxrepro.core.model import Model
from mxrepro.core.tester import score_set

if TYPE_CHECKING:
    from mxnet import Context

logger = logging.getLogger(__name__)


class Validation:
    """The best checkpoint is replaced only by an epoch that beat it in the same test."""

    def __init__(
        self, held_out: HeldOutSet, model: Model, devices: Sequence["Context"], run: RunFolder
    ) -> None:
        self._imdb = held_out.imdb
        self._fingerprint = held_out.fingerprint(model.cfg)
        self._model = model
        self._devices = devices
        self._run = run
        self._scores: dict[int, float] = {}
        self._best_epoch: int | None = None

    def resume(self, history: History) -> None:
        """Take up the earlier scores. Score the best checkpoint again if the test has changed."""
        self._scores = history.validation_scores(self._imdb.image_set, self._fingerprint)
        best = read_checkpoint(self._run.best) if self._run.best.exists() else None
        if best is None or best.record is None:
            return
        self._best_epoch = best.record.epoch
        if self._best_epoch not in self._scores:
            copy = shutil.copy(best.path, self._run.new_archive())
            logger.warning(
                "the validation data or settings have changed: the best checkpoint is scored "
                "again, and a copy stays in %s",
                copy,
            )
            update = best.record.epoch * best.record.updates_per_epoch
            self.score(best, best.record.epoch, min(update, history.opened_at), history)

    def has_scored(self, epochs: int) -> bool:
        return epochs in self._scores

    def score(self, weights: Checkpoint, epochs: int, update: int, history: History) -> None:
        """Score the weights as they are after `epochs` whole epochs."""
        runners = [self._model.runner(device, weights) for device in self._devices]
        scores = score_set(self._model, runners, self._imdb, self._run.path / "validation")
        name, headline = next(iter(scores.items()))
        self._scores[epochs] = headline or 0
        logger.info("Epoch[%d] Validation-%s=%f", epochs - 1, name, self._scores[epochs])
        about = {"set": self._imdb.image_set, "fingerprint": self._fingerprint}
        history.add("val", epochs - 1, update, scores, about)

    def keep_best(self) -> None:
        epoch = choose_best_epoch(self._scores, [*self._run.epochs(), self._best_epoch])
        if epoch is not None and epoch != self._best_epoch:
            self._run.save_best(epoch)
            self._best_epoch = epoch
