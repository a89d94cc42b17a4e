"""What int8 needs of a user's data: images to calibrate on, and other images to score."""

import logging
import tempfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from mxrepro.checkpoint.file import TrainingData
from mxrepro.checkpoint.fingerprints import image_hash
from mxrepro.core.held_out import HeldOutSet, require_data_path
from mxrepro.core.model import Model
from mxrepro.core.pipeline import Pipeline, Runner
from mxrepro.core.tester import score_set
from mxrepro.dataset import IMDB, open_training_sets
from mxrepro.dataset.checking import require_labelled, require_sound
from mxrepro.errors import ConfigError, DataError, RunError
from mxrepro.structures import Arrays, Scores
from mxrepro.utils.console import progress
from mxrepro.utils.private_paths import without_folders

logger = logging.getLogger(__name__)

CALIBRATION_IMAGES = 100
SCORED_TRAINING_IMAGES = 500


class Int8Check:
    """Calibrates on training images, and compares the score before and after quantising.

    The score is of the validation set, or else of other training images. The test set is never
    used, so that it has no part in choosing the model that it scores.
    """

    def __init__(self, model: Model, training_data: TrainingData | None, max_loss: float) -> None:
        """Open the data at once, so that an error shows before the long work."""
        cfg = model.cfg
        if not model.convolutional:
            raise ConfigError(
                f"--int8: is for convolutions, and {cfg.symbol} has none; leave it out"
            )
        self._model = model
        self._max_loss = max_loss
        require_data_path(cfg)
        try:
            sets = open_training_sets(cfg)
        except DataError as error:
            raise DataError(
                f"{error}; --int8 needs data: --set dataset.dataset_path=DIR"
            ) from error
        samples = [(imdb, index) for imdb in sets for index in range(len(imdb))]
        order = np.random.RandomState(cfg.seed).permutation(len(samples))
        samples = [samples[number] for number in order]

        if cfg.dataset.val_image_set:
            self._calibration = samples[:CALIBRATION_IMAGES]
            validation = HeldOutSet(cfg, cfg.dataset.val_image_set)
            self._scored = require_labelled(validation.imdb)
            about = str(validation.require_fair(cfg, training_data))
        else:
            self._calibration = samples[: min(CALIBRATION_IMAGES, (len(samples) + 1) // 2)]
            self._scored = require_labelled(self._not_calibrated_on(max(sets, key=len), samples))
            require_sound([self._scored])
            about = f"{len(self._scored)} images that it is not calibrated on"
        logger.info("int8 is judged on %s: %s", self._scored.image_set, about)

    def _not_calibrated_on(self, imdb: IMDB, samples: list[tuple[IMDB, int]]) -> IMDB:
        """Return a set of the first `samples` in `imdb` that are no calibration image or copy."""
        calibrated = {image_hash(own.source(index)) for own, index in self._calibration}
        indices = (index for own, index in samples if own is imdb)
        others = (index for index in indices if image_hash(imdb.source(index)) not in calibrated)
        chosen = sorted(islice(others, SCORED_TRAINING_IMAGES))
        if not chosen:
            raise DataError(
                f"{imdb.image_set}: has too few different images both to calibrate --int8 and to "
                "score it; add some, or give --set dataset.val_image_set=NAME"
            )
        return imdb.subset(chosen)

    def calibration_inputs(self) -> Iterator[Arrays]:
        model = self._model
        count = len(self._calibration)
        logger.info("Calibrating on %d images of %s", count, model.cfg.dataset.image_set)
        for imdb, index in progress(self._calibration, "calibrating", count):
            yield model.plain_inputs(model.test_inputs(imdb[index]))

    def _score(self, pipeline: Pipeline, runner: Runner) -> Scores:
        with tempfile.TemporaryDirectory() as scratch:
            return score_set(pipeline, [runner], self._scored, Path(scratch))

    def compare(
        self, original: Runner, quantised: Runner, pipeline: Pipeline | None = None
    ) -> dict[str, object]:
        """Return the headline score before and after. Refuse a loss above the limit.

        `pipeline` is that of the `quantised` runner, if it is not the model's own.
        """
        image_set = self._scored.image_set
        name, before = next(iter(self._score(self._model, original).items()))
        before = before or 0
        after = self._score(pipeline or self._model, quantised)[name] or 0
        if before == 0 and self._max_loss < 1:
            raise RunError(
                f"--int8: the model has no {name} above 0 on {image_set}, so a loss would not "
                "show; give a set that it scores on, or accept any loss with --max-loss 1"
            )
        change = f"{name} on {image_set} from {before:.4f} to {after:.4f}"
        if before - after > self._max_loss:
            raise RunError(
                f"--int8: takes {change}, a loss above {self._max_loss:g}, so nothing was "
                "exported; leave it out, or accept more with --max-loss"
            )
        logger.info("int8 takes %s", change)
        return {
            "set": without_folders(image_set),
            "images": len(self._scored),
            "score": name,
            "before": before,
            "after": after,
        }
