"""Scoring a trained model on a recipe's test set."""

import json
import logging
import pprint
from pathlib import Path
from typing import Any

from easydict import EasyDict

from mxrepro.api import results
from mxrepro.api.predicting import Predictor, make_predictor
from mxrepro.checkpoint.choice import choose_checkpoint
from mxrepro.checkpoint.file import Checkpoint, read_checkpoint
from mxrepro.checkpoint.run_folder import RunFolder
from mxrepro.core.held_out import Coverage, HeldOutSet
from mxrepro.core.tester import score_set
from mxrepro.errors import ConfigError
from mxrepro.exports.folder import Export
from mxrepro.report.findings import Observer
from mxrepro.report.findings_file import Findings, write_findings
from mxrepro.report.page import require_replaceable, write_page
from mxrepro.structures import Prediction, Scores
from mxrepro.utils.console import log_to_file
from mxrepro.utils.files import file_name, locked, write_text
from mxrepro.utils.image_file import write_image

logger = logging.getLogger(__name__)


def _require_test_set(cfg: EasyDict) -> None:
    if not cfg.dataset.test_image_set:
        raise ConfigError(f"{cfg.name}: dataset.test_image_set is empty; name the set to score")


def require_testable(cfg: EasyDict) -> None:
    """Refuse, before training, a recipe that could not be tested after it."""
    _require_test_set(cfg)
    epoch = cfg.TEST.test_epoch
    has_no_best = epoch == "best" and not cfg.dataset.val_image_set
    out_of_range = isinstance(epoch, int) and not 1 <= epoch <= cfg.TRAIN.end_epoch
    if has_no_best or out_of_range:
        raise ConfigError(
            f"{cfg.name}: TEST.test_epoch is {epoch}, a checkpoint that these "
            f"{cfg.TRAIN.end_epoch} epochs will not write; set it to auto"
        )


def open_test_set(cfg: EasyDict) -> HeldOutSet:
    _require_test_set(cfg)
    return HeldOutSet(cfg, cfg.dataset.test_image_set)


def evaluate(
    cfg: EasyDict,
    source: Checkpoint | Export | None = None,
    vis: bool = False,
    shuffle: bool = False,
) -> Scores:
    """Score `source`, or else the recipe's own checkpoint. Write the results and the report.

    `vis` also saves each image with its detections.
    """
    _require_test_set(cfg)
    if source is None:
        source = read_checkpoint(choose_checkpoint(RunFolder.of(cfg), cfg.TEST.test_epoch))
    predictor = make_predictor(cfg, source)
    test_set = open_test_set(cfg)
    coverage = require_fair_test(predictor, test_set)
    out_dir = results.results_folder(predictor)
    report = out_dir / results.REPORT_FILE
    require_replaceable(report)

    with locked(out_dir, "testing"), log_to_file(out_dir, cfg.name):
        logger.debug("testing cfg:%s\n", pprint.pformat(predictor.model.cfg))
        logger.debug('Testing "%s" on %s', source.path, test_set.imdb.image_set)
        earlier = results.stored_findings(out_dir)
        fingerprint = test_set.fingerprint(predictor.model.cfg)
        if earlier is None or not results.is_same_test(earlier, predictor, fingerprint):
            results.move_results_aside(out_dir)

        findings = run_test(predictor, test_set, coverage, out_dir, vis, shuffle)
        scores = findings["scores"]
        write_text(out_dir / results.SCORES_FILE, json.dumps(scores, indent=1) + "\n")
        write_findings(out_dir, findings)
        write_page(report, [findings])
        logger.info("The report is %s", report)
        if vis:
            logger.info("Images with their detections are in %s", out_dir / "vis")
        if scores:
            logger.info("evaluate detections: \n%s", test_set.imdb.report(scores))
    return scores


def require_fair_test(predictor: Predictor, test_set: HeldOutSet) -> Coverage:
    record = predictor.source.record
    return test_set.require_fair(predictor.model.cfg, record.training_data if record else None)


def run_test(
    predictor: Predictor,
    test_set: HeldOutSet,
    coverage: Coverage,
    out_dir: Path,
    vis: bool = False,
    shuffle: bool = False,
) -> Findings:
    """Predict a whole set, write its results files, and return what the report shows."""
    model = predictor.model
    observer = Observer(model, test_set, coverage)

    def on_prediction(index: int, sample: Any, prediction: Prediction) -> None:
        observer.add(index, sample, prediction)
        if vis:
            drawing = model.draw(sample, prediction.above(model.default_threshold))
            write_image(out_dir / "vis" / f"{file_name(sample.id)}.jpg", drawing)

    scores = score_set(model, predictor.runners(), test_set.imdb, out_dir, on_prediction, shuffle)
    if scores:
        logger.info("%s: %s", test_set.imdb.image_set, coverage)
    return observer.findings(predictor.source, scores, predictor.inner_runner())
