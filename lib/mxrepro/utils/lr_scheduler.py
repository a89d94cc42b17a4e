"""Learning rates as pure functions of the update number, which counts from 1."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from easydict import EasyDict

logger = logging.getLogger(__name__)


@dataclass
class WarmupMultiFactorScheduler:
    """A constant `warmup_lr`, then `base_lr`, times `factor` after each update in `step`."""

    step: Sequence[int]
    factor: float = 1
    warmup: bool = False
    warmup_lr: float = 0
    warmup_step: int = 0
    base_lr: float = 0.01

    def __call__(self, num_update: int) -> float:
        if self.warmup and num_update < self.warmup_step:
            return self.warmup_lr
        drops = sum(num_update > step for step in self.step)
        return self.base_lr * self.factor**drops


def drop_updates(train: EasyDict, entries: int, per_update: int) -> list[int]:
    """Return the updates after which the learning rate drops, if an epoch has `entries` samples."""
    epochs = [float(epoch) for epoch in train.lr_step.split(",") if epoch]
    return [int(epoch * entries / per_update) for epoch in epochs]


def make_schedule(train: EasyDict, entries: int, per_update: int) -> Callable[[int], float]:
    """Return the schedule of a recipe's TRAIN section."""
    drops = drop_updates(train, entries, per_update)
    stepped = WarmupMultiFactorScheduler(drops, train.lr_factor, base_lr=train.lr)
    total_updates = train.end_epoch * (entries // per_update)
    cosine = train.lr_mode == "cosine"
    power = int(cosine) if train.warmup_power == "auto" else train.warmup_power

    def schedule(update: int) -> float:
        lr = stepped(update)
        if cosine:
            lr = lr * (1 + math.cos(math.pi * (update - 1) / total_updates)) / 2
        if train.warmup and update < train.warmup_step:
            rise = (update / train.warmup_step) ** power if power else 0
            return train.warmup_lr + (lr - train.warmup_lr) * rise
        return lr

    return schedule


def warn_of_endless_warmup(train: EasyDict, total_updates: int) -> None:
    if train.warmup and train.warmup_step > total_updates:
        logger.warning(
            "the run's %d updates never leave the warm-up, so the learning rate never reaches "
            "TRAIN.lr; lower TRAIN.warmup_step from %d, or train for longer",
            total_updates,
            train.warmup_step,
        )


def warmup_updates(total_updates: int) -> int:
    return min(total_updates // 10, 500)


def short_run(samples: int, effort: float, chosen: Mapping[str, Any]) -> dict[str, int]:
    """Return a schedule of `effort` × √samples updates in ten epochs, unless others are `chosen`.

    A larger set needs more updates, but fewer passes.
    """
    per_epoch = math.ceil(effort * math.sqrt(samples) / 10)
    epochs = chosen.get("TRAIN.end_epoch", 10)
    total_updates = epochs * chosen.get("TRAIN.epoch_updates", per_epoch)
    return {
        "TRAIN.epoch_updates": per_epoch,
        "TRAIN.end_epoch": epochs,
        "TRAIN.warmup_step": warmup_updates(total_updates),
    }
