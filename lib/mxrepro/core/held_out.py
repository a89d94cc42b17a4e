"""A test or validation set, and the rule for scoring it: all of it, and no trained-on image."""

import hashlib
import json
import logging
from functools import cached_property
from typing import NamedTuple

from easydict import EasyDict

from mxrepro.checkpoint.file import TrainingData
from mxrepro.checkpoint.fingerprints import image_hashes, set_fingerprint
from mxrepro.checkpoint.settings import scoring_settings
from mxrepro.dataset import IMDB, open_set
from mxrepro.dataset.checking import inspect_set
from mxrepro.errors import ConfigError, DataError
from mxrepro.utils.private_paths import NOT_STORED

logger = logging.getLogger(__name__)

# Public splits share a few images: VOC2007's own train and val lists do. A share below this is
# counted in the log and the report, but not refused.
_TOLERATED_SHARE = 0.005


class Coverage(NamedTuple):
    """What a score is of. `trained_on` is None if the weights do not record their training data."""

    scored: int
    left_out: int
    suspect: int
    trained_on: int | None

    @property
    def is_fair(self) -> bool:
        overlaps = (self.trained_on or 0) > _TOLERATED_SHARE * self.scored
        return not (self.left_out or self.suspect or overlaps)

    def __str__(self) -> str:
        text = f"{self.scored} images scored, {self.left_out} left out"
        if self.suspect:
            text += f", {self.suspect} with suspect ground truth"
        if self.trained_on:
            text += f", {self.trained_on} also trained on"
        return text


def require_data_path(cfg: EasyDict) -> None:
    if cfg.dataset.dataset_path == NOT_STORED:
        raise ConfigError(
            f"{cfg.name}: checkpoints and exports do not store where their data is; give the "
            "recipe with --cfg, or --set dataset.dataset_path=DIR"
        )


class HeldOutSet:
    """Opening it reads all of its files, and raises DataError at the first error."""

    def __init__(self, cfg: EasyDict, image_set: str) -> None:
        require_data_path(cfg)
        self.imdb: IMDB = open_set(cfg, image_set)
        findings = inspect_set(self.imdb)
        if findings.errors:
            others = len(findings.errors) - 1
            more = f" (`mxrepro check` lists {others} more)" if others else ""
            raise DataError(findings.errors[0] + more)
        self.warnings = findings.warnings
        self._left_out = findings.left_out
        self._suspect = findings.suspect

    def require_fair(self, cfg: EasyDict, training_data: TrainingData | None) -> Coverage:
        """Refuse a set whose score would mislead, unless a setting allows it."""
        imdb = self.imdb
        if not imdb.labelled:
            return Coverage(0, 0, 0, None)
        trained_on = []
        if training_data:
            seen = training_data.seen
            for index, image in enumerate(image_hashes(imdb)):
                if image in seen:
                    trained_on.append(str(imdb.source(index)))

        rules = [
            (self._left_out, "files would be left out", "pair or remove them", "allow_left_out"),
            (self._suspect, "images have suspect labels", "correct them", "allow_suspect_labels"),
            (trained_on, "images were trained on", "score other images", "allow_trained_images"),
        ]
        for examples, problem, fix, setting in rules:
            if not examples:
                continue
            message = f"{imdb.image_set}: {len(examples)} of its {problem} ({examples[0]})"
            tolerated = examples is trained_on and len(examples) <= _TOLERATED_SHARE * len(imdb)
            if not (cfg.TEST[setting] or tolerated):
                raise DataError(f"{message}; {fix}, or allow it with --set TEST.{setting}=true")
            logger.warning("%s", message)
        overlap = len(trained_on) if training_data else None
        return Coverage(len(imdb), len(self._left_out), len(self._suspect), overlap)

    @cached_property
    def _content(self) -> str:
        return set_fingerprint(self.imdb)

    def fingerprint(self, cfg: EasyDict) -> str:
        """Return a text that two tests share only if their data and their settings are the same."""
        settings = json.loads(json.dumps(scoring_settings(cfg)), parse_int=float)  # 1 is 1.0.
        parts = [self._content, len(self._left_out), settings]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
