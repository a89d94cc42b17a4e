"""The folder of a test's results. Results of other weights, settings or data are moved aside."""

import logging
from collections.abc import Sequence
from pathlib import Path

from easydict import EasyDict

from mxrepro.api.predicting import Predictor
from mxrepro.checkpoint.run_folder import new_replaced_folder, set_folder
from mxrepro.dataset import IMDB
from mxrepro.errors import DataError
from mxrepro.report.findings import library_versions
from mxrepro.report.findings_file import FINDINGS_FILE, Findings, read_findings

logger = logging.getLogger(__name__)

SCORES_FILE = "scores.json"
REPORT_FILE = "report.html"
_TEST_OUTPUTS = ("results", "submission.zip", "vis", REPORT_FILE, SCORES_FILE, FINDINGS_FILE)


def results_folder(predictor: Predictor) -> Path:
    cfg = predictor.model.cfg
    folder = set_folder(cfg, cfg.dataset.test_image_set)
    return folder.with_name(folder.name + predictor.results_suffix)


def stored_findings(folder: Path) -> Findings | None:
    try:
        return read_findings(folder / FINDINGS_FILE)
    except DataError:
        return None


def is_same_test(findings: Findings, predictor: Predictor, test_fingerprint: str) -> bool:
    return (
        findings["test_fingerprint"] == test_fingerprint
        and findings["fingerprint"] == predictor.source.fingerprint()
        and findings["versions"] == library_versions()
    )


def move_results_aside(folder: Path) -> None:
    outputs = [folder / name for name in _TEST_OUTPUTS if (folder / name).exists()]
    if outputs:
        archive = new_replaced_folder(folder)
        for path in outputs:
            path.rename(archive / path.name)
        logger.info("Moved the results of an earlier test to %s", archive)


def retire_results(cfg: EasyDict, replaced: Sequence[Path], new_run: bool) -> None:
    """Move aside the results of `replaced` checkpoints. A `new_run` replaces all earlier ones."""
    run_folder = set_folder(cfg, cfg.dataset.image_set)
    names = {path.name for path in replaced}
    for scores in run_folder.parent.glob(f"*/{SCORES_FILE}"):
        findings = stored_findings(scores.parent)
        if findings is None:
            out_of_date = bool(replaced)
        else:
            trained_on = IMDB.folder_name(findings["settings"].get("dataset.image_set", ""))
            of_this_folder = trained_on == run_folder.name
            checkpoint = findings["checkpoint"]
            out_of_date = checkpoint in names or (
                new_run and of_this_folder and checkpoint.endswith(".params")
            )
        if out_of_date:
            move_results_aside(scores.parent)
