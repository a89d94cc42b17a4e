"""The training loop of every model."""

import logging
import signal
import time
from collections.abc import Sequence
from contextlib import closing

import numpy as np
from tqdm import tqdm

from mxrepro.checkpoint.file import Checkpoint, Record, TrainingData
from mxrepro.checkpoint.run_folder import Position, RunFolder
from mxrepro.core.callback import Callback, Progress, Speedometer
from mxrepro.core.history import History
from mxrepro.core.loader import TrainLoader
from mxrepro.core.model import Learner
from mxrepro.core.validation import Validation
from mxrepro.errors import NotFiniteError, StoppedError
from mxrepro.structures import Arrays
from mxrepro.utils.console import progress
from mxrepro.utils.lr_scheduler import drop_updates, make_schedule, warn_of_endless_warmup
from mxrepro.utils.signals import stop_requests

logger = logging.getLogger(__name__)


def _stopped(signals: Sequence[int], update: int, folder: RunFolder) -> StoppedError:
    number = signals[0] if signals else signal.SIGTERM  # Another worker may have had the signal.
    return StoppedError(
        f"stopped by {signal.Signals(number).name} after {update} updates, saved in {folder.path}; "
        "go on with --resume",
        number,
    )


def follow(loader: TrainLoader, learner: Learner, folder: RunFolder, start: Position) -> None:
    """Make the updates of a `Trainer` in another worker's process, and write nothing."""
    train = loader.model.cfg.TRAIN
    team = loader.team
    schedule = make_schedule(train, loader.per_epoch, loader.per_update)
    update = start.epoch * loader.updates + start.batch
    with stop_requests() as signals:
        while update < train.end_epoch * loader.updates:
            learner.reset_metrics()
            epoch, first_batch = divmod(update, loader.updates)
            for shards in loader.epoch(epoch, first_batch):
                update += 1
                learner.step(shards, schedule(update), team)
                if team.add(len(signals)):
                    break
            if team.add(len(signals)):
                raise _stopped(signals, update, folder)


class Trainer:
    """Trains from `start` to the recipe's last epoch."""

    def __init__(
        self,
        loader: TrainLoader,
        learner: Learner,
        folder: RunFolder,
        start: Position,
        training_data: TrainingData,
        validation: Validation | None,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self.loader = loader
        self.learner = learner
        self.folder = folder
        self.training_data = training_data
        self.validation = validation
        self.callbacks = callbacks
        self.model = loader.model
        self.cfg = loader.model.cfg
        self.schedule = make_schedule(self.cfg.TRAIN, loader.per_epoch, loader.per_update)
        self.update = start.epoch * loader.updates + start.batch
        self.history = History(folder.path, self.update)
        self._lr_drops = drop_updates(self.cfg.TRAIN, loader.per_epoch, loader.per_update)
        self._saved_at = time.monotonic()

    @property
    def position(self) -> Position:
        return Position(*divmod(self.update, self.loader.updates))

    def run(self) -> None:
        total = self.cfg.TRAIN.end_epoch * self.loader.updates
        warn_of_endless_warmup(self.cfg.TRAIN, total)
        try:
            with closing(self.history), progress(None, "training", total, self.update) as bar:
                if self.validation:
                    self.validation.resume(self.history)
                self._validate()  # A kill may have come between an epoch's save and its score.
                while self.update < total:
                    self._train_epoch(bar)
                    self._validate()
        except NotFiniteError as error:
            saved = list(self.folder.checkpoints().values())
            kept = f"the last good checkpoint is {saved[-1]}" if saved else "nothing was saved"
            raise NotFiniteError(
                f"{self.cfg.name}: {error} after {self.update} updates; {kept}; "
                "lower TRAIN.lr or lengthen the warm-up"
            ) from error

    def _train_epoch(self, bar: tqdm) -> None:
        epoch, first_batch = self.position
        team = self.loader.team
        self.learner.reset_metrics()
        speedometer = Speedometer(self.loader.per_update, first_batch)
        began = time.monotonic()
        with stop_requests() as signals:
            for batch, shards in enumerate(self.loader.epoch(epoch, first_batch), first_batch):
                lr = self._next_lr()
                self.learner.step(shards, lr, team)
                self.update += 1
                bar.update()

                if batch > 0 and batch % self.cfg.default.frequent == 0:
                    metrics = self.learner.metrics()
                    speedometer(epoch, batch, metrics)
                    self.history.add("train", epoch, self.update, {"lr": lr, **metrics})
                epoch_ended = batch + 1 == self.loader.updates
                if epoch_ended:
                    self._log_epoch(epoch, lr, time.monotonic() - began)

                save_is_due = time.monotonic() - self._saved_at >= 60 * self.cfg.TRAIN.save_minutes
                stopping = team.add(len(signals)) > 0
                if epoch_ended or save_is_due or stopping:
                    self._save()
                for callback in self.callbacks:
                    callback(Progress(epoch, batch, lr, self.learner.metrics()))
                if stopping:
                    break
        # The other workers must hear of a late signal too, or they would wait for this one.
        if team.add(len(signals)):
            raise _stopped(signals, self.update, self.folder)

    def _next_lr(self) -> float:
        lr = self.schedule(self.update + 1)
        if self.update in self._lr_drops:
            logger.info("Update[%d]: Change learning rate to %0.5e", self.update + 1, lr)
        return lr

    def _log_epoch(self, epoch: int, lr: float, seconds: float) -> None:
        metrics = self.learner.metrics()
        for name, value in metrics.items():
            logger.debug("Epoch[%d] Train-%s=%f", epoch, name, value)
        logger.info("Epoch[%d] Time cost=%.3f", epoch, seconds)
        self.history.add("epoch", epoch, self.update, {"lr": lr, **metrics})

    def _arrays(self) -> Arrays:
        weights = self.learner.weights()
        for key, value in weights.items():
            if not np.isfinite(value).all():
                raise NotFiniteError(f"{key} is NaN or infinite")
        return self.model.checkpoint_arrays(weights)

    def _save(self) -> None:
        epoch, batch = self.position
        classes = self.model.classes[1:]
        record = Record(classes, self.cfg, epoch, batch, self.loader.updates, self.training_data)
        self.folder.save(self._arrays(), self.learner.state(), record)
        self.folder.prune(self.cfg.TRAIN.keep_epochs, self.cfg.TEST.test_epoch)
        self._saved_at = time.monotonic()

    def _validate(self) -> None:
        """At the end of an epoch, score the validation set. Keep the best epoch so far."""
        if self.validation is None:
            return
        epoch, batch = self.position
        if epoch > 0 and batch == 0 and not self.validation.has_scored(epoch):
            weights = Checkpoint(self.folder.path, self._arrays(), None)
            self.validation.score(weights, epoch, self.update, self.history)
        self.validation.keep_best()
