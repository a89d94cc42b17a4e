"""A report on the install, and on everything that a recipe would read."""

import logging
import platform
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from pathlib import Path

from easydict import EasyDict

from mxrepro import __version__
from mxrepro.api.testing import require_testable
from mxrepro.api.training import pretrained_on, require_schedule
from mxrepro.checkpoint.file import Checkpoint, TrainingData
from mxrepro.checkpoint.fingerprints import distinct_images
from mxrepro.core.held_out import HeldOutSet
from mxrepro.core.loader import TrainLoader
from mxrepro.dataset import IMDB, open_set
from mxrepro.dataset.checking import Findings, inspect_set, require_labelled, shared_images
from mxrepro.errors import DataError, MxreproError
from mxrepro.models import model_class
from mxrepro.utils import cuda, runtime

logger = logging.getLogger(__name__)


def describe_install() -> str:
    runtime.start()
    names = ("mxnet", "numpy", "cv2", "numba")
    versions = ", ".join(f"{name} {import_module(name).__version__}" for name in names)
    count = runtime.gpu_count()
    cards = Counter(cuda.cards() if count else [])
    kinds = "".join(
        f"; {number} × {card}{'' if card.runs_mxnet else ', which MXNet cannot use'}"
        for card, number in cards.items()
    )
    return (
        f"mxrepro {__version__} on Python {platform.python_version()}, {versions}; "
        f"{runtime.thread_count()} threads, {count} GPUs{kinds}"
    )


def log_learning_rate_drops(cfg: EasyDict) -> None:
    """Spell out a list in `lr_step`, since `1,5` may have been meant as one and a half."""
    epochs = [f"{float(epoch):g}" for epoch in cfg.TRAIN.lr_step.split(",") if epoch]
    if len(epochs) > 1:
        logger.info("The learning rate drops after epoch %s", " and after epoch ".join(epochs))


def _unfair_score(cfg: EasyDict, imdb: IMDB, findings: Findings) -> Iterator[str]:
    """Yield the errors for which `test` would refuse a set."""
    rules = {"allow_left_out": findings.left_out, "allow_suspect_labels": findings.suspect}
    for setting, messages in rules.items():
        if messages and not cfg.TEST[setting]:
            yield (
                f"{imdb.image_set}: {len(messages)} files would make its score wrong "
                f"({messages[0]}); correct them, or allow it with --set TEST.{setting}=true"
            )


class _Report:
    def __init__(self) -> None:
        self.errors = self.warnings = 0

    def add(self, errors: Iterable[str] = (), warnings: Iterable[str] = ()) -> None:
        for error in errors:
            self.errors += 1
            logger.info("error: %s", error)
        for warning in warnings:
            self.warnings += 1
            logger.info("warning: %s", warning)

    def attempt(self, step: Callable[..., object], *arguments: object) -> None:
        try:
            step(*arguments)
        except MxreproError as error:
            self.add([str(error)])


def check(cfg: EasyDict | None) -> None:
    """Log all errors and warnings, and raise if there is an error."""
    logger.info("%s", describe_install())
    if cfg is None:
        return
    report = _Report()
    training: list[IMDB] = []
    held_out: list[IMDB] = []

    def inspect(imdb: IMDB, is_scored: bool = False) -> bool:
        findings = inspect_set(imdb)
        logger.info("%s", imdb.describe(findings.valid))
        report.add(findings.errors, findings.warnings)
        if is_scored and imdb.labelled:
            report.add(_unfair_score(cfg, imdb, findings))
        return not findings.errors

    def check_set(name: str, group: list[IMDB]) -> None:
        imdb = open_set(cfg, name)
        if group is training or name == cfg.dataset.val_image_set:
            require_labelled(imdb)
        if inspect(imdb, is_scored=group is held_out):
            group.append(imdb)

    def check_side_sets() -> None:
        for imdb in model_class(cfg.symbol).side_sets(cfg):
            inspect(imdb)

    def check_model() -> None:
        model, weights = model_class(cfg.symbol).start(cfg, training)
        if len(training) == len(training_names) and not report.errors:
            TrainLoader(model, model.train_entries(training))
        model.learner(runtime.devices(""), Checkpoint(Path(cfg.name), weights, None), {})

    def check_validation_is_unseen() -> None:
        trained_on = [*training, *model_class(cfg.symbol).side_sets(cfg)]
        seen = TrainingData(distinct_images(trained_on), earlier=pretrained_on(cfg))
        HeldOutSet(cfg, cfg.dataset.val_image_set).require_fair(cfg, seen)

    report.attempt(runtime.gpu_numbers, cfg.gpus)
    training_names = IMDB.split_sets(cfg.dataset.image_set)
    for name in training_names:
        report.attempt(check_set, name, training)
    report.attempt(check_side_sets)
    for name in filter(None, (cfg.dataset.val_image_set, cfg.dataset.test_image_set)):
        report.attempt(check_set, name, held_out)
    seen = {name for imdb in training for name in imdb.classes_present()}
    unseen = (name for name in cfg.dataset.classes if seen and name not in seen)
    report.add(warnings=(f"{cfg.dataset.image_set}: has no object of class {n!r}" for n in unseen))
    report.add(warnings=shared_images(training, held_out))
    log_learning_rate_drops(cfg)
    report.attempt(require_schedule, cfg)
    if cfg.dataset.test_image_set:
        report.attempt(require_testable, cfg)
    report.attempt(check_model)
    if cfg.dataset.val_image_set and not report.errors:
        report.attempt(check_validation_is_unseen)
    summary = f"{cfg.name}: {report.errors} errors, {report.warnings} warnings"
    if report.errors:
        raise DataError(f"{summary}; correct the errors above")
    logger.info("%s: ready to train", summary)
