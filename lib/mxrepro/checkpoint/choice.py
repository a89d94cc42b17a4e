"""Which checkpoint is chosen: to test, predict or export, to resume from, and as the best."""

import logging
from collections.abc import Collection, Mapping
from pathlib import Path

from easydict import EasyDict

from mxrepro.checkpoint.run_folder import CHECKPOINT_NAME, Position, RunFolder, weights_in
from mxrepro.errors import ConfigError, RunError, WeightsError

logger = logging.getLogger(__name__)


def find_run(folder: Path) -> RunFolder:
    """Return the one run whose checkpoints lie in `folder`, or one level below it."""
    runs = set()
    for path in weights_in(folder):
        name = CHECKPOINT_NAME.fullmatch(path.name)
        if name:
            runs.add((path.parent, name["prefix"]))
    if len(runs) != 1:
        found = ", ".join(str(path / prefix) for path, prefix in sorted(runs)[:4])
        raise WeightsError(
            f"{folder}: holds {found or 'no checkpoint'}; give one run's folder or a .params file"
        )
    return RunFolder(*runs.pop())


def choose_checkpoint(run: RunFolder, which: int | str) -> Path:
    """Return the checkpoint that `TEST.test_epoch` names: an epoch, `best`, `last` or `auto`.

    `auto` is the best one if validation kept one, and otherwise the last.
    """
    checkpoints = run.checkpoints()
    epochs = run.epochs()
    if which in ("best", "auto") and run.best.exists():
        return run.best
    if which in ("last", "auto") and checkpoints:
        return checkpoints[max(checkpoints)]
    if isinstance(which, int) and which in epochs:
        return epochs[which]
    if not checkpoints:
        raise WeightsError(f"{run.path}: holds no checkpoint {run.prefix}-*.params; train first")
    listed = ", ".join(map(str, epochs)) or "none"
    raise WeightsError(
        f"{run.path}: holds no checkpoint for {which!r}; its whole epochs are {listed}: "
        "set TEST.test_epoch, or TRAIN.begin_epoch to resume, to one of them"
    )


def choose_resume_point(cfg: EasyDict, run: RunFolder, resume: bool) -> Position | None:
    """Return the position of the checkpoint that training resumes from, or None for a new run.

    `resume` takes the newest. `TRAIN.RESUME` takes `TRAIN.begin_epoch`, if that is set.
    """
    checkpoints = run.checkpoints()
    begin_epoch = cfg.TRAIN.begin_epoch
    if cfg.TRAIN.RESUME and begin_epoch and not resume:
        choose_checkpoint(run, begin_epoch)  # It refuses an epoch that is not there.
        return Position(begin_epoch)
    if checkpoints and (resume or cfg.TRAIN.RESUME):
        return max(checkpoints)

    if begin_epoch:
        fix = "set TRAIN.RESUME to true"
        if not checkpoints:
            fix = f"{run.path} holds no checkpoint; set it to 0"
        raise ConfigError(
            f"{cfg.name}: TRAIN.begin_epoch is {begin_epoch}, but nothing is resumed; {fix}"
        )
    if any(run.path.glob("*.params")):
        fix = "go on with --resume" if checkpoints else "go on under their TRAIN.model_prefix"
        raise RunError(
            f"{run.path}: holds an earlier run's checkpoints; {fix}, move them aside with "
            "--restart, or choose another folder with --set name=NEW"
        )
    if resume or cfg.TRAIN.RESUME:
        logger.warning("%s holds no checkpoint: starting from the beginning", run.path)
    return None


def choose_best_epoch(scores: Mapping[int, float], available: Collection[int | None]) -> int | None:
    """Return the first epoch with the highest validation score, of those that still exist."""
    candidates = sorted(epoch for epoch in scores if epoch in available)
    return max(candidates, key=scores.__getitem__, default=None)
