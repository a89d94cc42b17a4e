"""Training from a recipe."""

import logging
import pprint
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from easydict import EasyDict

from mxrepro.api.results import retire_results
from mxrepro.api.threshold import store_threshold
from mxrepro.checkpoint.choice import choose_checkpoint, choose_resume_point
from mxrepro.checkpoint.file import Checkpoint, TrainingData, read_checkpoint
from mxrepro.checkpoint.fingerprints import distinct_images
from mxrepro.checkpoint.resume import replaced_checkpoints, resume_position, resume_training_data
from mxrepro.checkpoint.run_folder import CONFIG_FILE, Position, RunFolder
from mxrepro.checkpoint.settings import fit_config
from mxrepro.config import dump_config
from mxrepro.core.callback import Callback
from mxrepro.core.held_out import HeldOutSet
from mxrepro.core.loader import TrainLoader
from mxrepro.core.team import Team, join
from mxrepro.core.trainer import Trainer, follow
from mxrepro.core.validation import Validation
from mxrepro.dataset import IMDB, open_training_sets
from mxrepro.dataset.checking import require_labelled, require_sound, shared_images
from mxrepro.errors import ConfigError, DataError, RunError
from mxrepro.models import model_class
from mxrepro.structures import Arrays
from mxrepro.utils import runtime
from mxrepro.utils.console import log_to_file
from mxrepro.utils.files import locked, write_text
from mxrepro.weights.sources import locate_weights, read_weights

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Sets:
    """A recipe's data. `images` has the hashes of all that training reads."""

    training: list[IMDB]
    images: frozenset[bytes]
    validation: HeldOutSet | None
    test: HeldOutSet | None


@dataclass(frozen=True)
class _Start:
    """What a new or a resumed run starts from."""

    loader: TrainLoader
    weights: Checkpoint
    optimizer_state: Arrays
    position: Position
    training_data: TrainingData


def train(
    cfg: EasyDict,
    resume: bool = False,
    restart: bool = False,
    team: Team | None = None,
    own_gpus: slice = slice(None),
    metrics: Sequence[Any] = (),
    callbacks: Sequence[Callback] = (),
) -> Path:
    """Train as `cfg` says, and return the folder of the checkpoints.

    `resume` goes on from the newest checkpoint, and `restart` moves an earlier run aside.
    One of several workers has a `team`, and `own_gpus` among those of its machine.
    """
    require_schedule(cfg)
    runtime.start()
    runtime.gpu_numbers(cfg.gpus)  # It refuses a GPU that cannot be used, before the data is read.
    folder = RunFolder.of(cfg)
    team = team or join(cfg)
    with ExitStack() as stack:
        if team.rank == 0:
            stack.enter_context(locked(folder.path, "training"))
            stack.enter_context(log_to_file(folder.path, cfg.name))
        resumed_at = None if restart else choose_resume_point(cfg, folder, resume)
        sets = _open_sets(cfg)
        if resumed_at is None:
            start = _new_run(cfg, sets, team)
        else:
            start = _resumed_run(cfg, sets, team, folder, resumed_at)
        _check_held_out_sets(cfg, sets, start.training_data)

        loader = start.loader
        model = loader.model
        logger.debug("training config:%s\n", pprint.pformat(model.cfg))
        devices = runtime.devices(cfg.gpus)
        devices = devices[own_gpus] or devices[-1:]
        learner = model.learner(devices, start.weights, start.optimizer_state)
        for metric in metrics:
            learner.add_metric(metric)
        position = start.position
        training_data = start.training_data
        del start  # The learner has its own copy of the weights.
        logger.info(
            "Training on %s%s: %d epochs of %d updates, with a batch size of %d",
            ", ".join(map(str, devices)),
            f", as one of {team.size} workers" if team.size > 1 else "",
            cfg.TRAIN.end_epoch,
            loader.updates,
            loader.per_update,
        )
        _require_workers_agree(loader, position, folder)
        if team.rank > 0:
            follow(loader, learner, folder, position)
            return folder.path

        replaced = replaced_checkpoints(folder, resumed_at, validates=sets.validation is not None)
        retire_results(cfg, replaced, new_run=resumed_at is None)
        folder.move_aside(replaced)
        write_text(folder.path / CONFIG_FILE, dump_config(model.cfg))
        graph = learner.graph()
        if graph:
            write_text(folder.path / f"{folder.prefix}-symbol.json", graph)
        validation = (
            Validation(sets.validation, model, devices, folder) if sets.validation else None
        )
        Trainer(loader, learner, folder, position, training_data, validation, callbacks).run()
        if cfg.TRAIN.get("FIT_THRESHOLD"):
            imdb = sets.validation.imdb if sets.validation else max(sets.training, key=len)
            store_threshold(model.cfg, choose_checkpoint(folder, "auto"), imdb)
    return folder.path


def require_schedule(cfg: EasyDict) -> None:
    for key in ("lr", "end_epoch"):
        if not cfg.TRAIN[key]:
            raise ConfigError(f"{cfg.name}: TRAIN.{key} is 0, so nothing would be learnt; set it")


def _open_sets(cfg: EasyDict) -> _Sets:
    """Open all sets and read all their files, so that an error shows before training starts."""
    training = [require_labelled(imdb) for imdb in open_training_sets(cfg)]
    trained_on = [*training, *model_class(cfg.symbol).side_sets(cfg)]
    warnings = require_sound(trained_on)
    held_out = {}
    for key in ("val_image_set", "test_image_set"):
        if not cfg.dataset[key]:
            continue
        try:
            held_out[key] = HeldOutSet(cfg, cfg.dataset[key])
        except DataError as error:
            raise DataError(f"{error}; or train without it: --set dataset.{key}=") from error
        warnings += held_out[key].warnings
    if warnings:
        logger.warning("%s (`mxrepro check` lists all %d warnings)", warnings[0], len(warnings))
    images = distinct_images(trained_on)
    return _Sets(training, images, held_out.get("val_image_set"), held_out.get("test_image_set"))


def _check_held_out_sets(cfg: EasyDict, sets: _Sets, training_data: TrainingData) -> None:
    """Refuse an unfair validation set. The test set can still be mended after training."""
    if sets.validation:
        imdb = require_labelled(sets.validation.imdb)
        coverage = sets.validation.require_fair(cfg, training_data)
        logger.info("Validating on %s: %s", imdb.image_set, coverage)
    if sets.test:
        try:
            sets.test.require_fair(cfg, training_data)
        except DataError as error:
            logger.warning("the test will be refused: %s", error)
    if sets.validation and sets.test:
        for overlap in shared_images([], [sets.validation.imdb, sets.test.imdb]):
            logger.warning("%s", overlap)


def _new_run(cfg: EasyDict, sets: _Sets, team: Team) -> _Start:
    model, arrays = model_class(cfg.symbol).start(cfg, sets.training)
    loader = TrainLoader(model, model.train_entries(sets.training), team)
    training_data = TrainingData(sets.images, earlier=pretrained_on(cfg) - sets.images)
    return _Start(loader, Checkpoint(Path(cfg.name), arrays, None), {}, Position(), training_data)


def pretrained_on(cfg: EasyDict) -> frozenset[bytes]:
    """Return the images that the starting weights were trained on, if they record them."""
    network = cfg.get("network", {})
    name = network.get("pretrained", "")
    if name.lower() in ("", "random"):
        return frozenset()
    record = read_weights(locate_weights(name, network.get("pretrained_epoch", 0))).record
    return record.training_data.seen if record and record.training_data else frozenset()


def _resumed_run(
    cfg: EasyDict, sets: _Sets, team: Team, folder: RunFolder, saved_at: Position
) -> _Start:
    checkpoint = read_checkpoint(folder.checkpoints()[saved_at])
    model = model_class(cfg.symbol)(fit_config(cfg, checkpoint))
    training_data = resume_training_data(cfg, checkpoint, sets.images)
    loader = TrainLoader(model, model.train_entries(sets.training), team)
    position = resume_position(model.cfg, checkpoint, saved_at, loader.updates)
    return _Start(loader, checkpoint, folder.optimizer_state(checkpoint), position, training_data)


def _require_workers_agree(loader: TrainLoader, position: Position, folder: RunFolder) -> None:
    """This also holds back the first write until all workers have read the folder."""
    for number in (len(loader.entries), loader.updates, *position):
        if loader.team.add(number) != loader.team.size * number:
            raise RunError(
                f"{folder.path}: the workers see different data or checkpoints; give all "
                "hosts the same data, and one shared output_path"
            )
