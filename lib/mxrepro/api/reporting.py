"""A page on runs that were trained or tested earlier."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path

from mxrepro.api import results
from mxrepro.api.predicting import Predictor, make_predictor, open_model
from mxrepro.api.testing import open_test_set, require_fair_test, run_test
from mxrepro.checkpoint.settings import scoring_settings
from mxrepro.errors import ConfigError, DataError
from mxrepro.report.findings import untested
from mxrepro.report.findings_file import FINDINGS_FILE, Findings, read_findings
from mxrepro.report.page import MAX_RUNS, require_replaceable, write_page

logger = logging.getLogger(__name__)


def write_report(runs: Sequence[Path], out: Path, cfg: str | None, overrides: list[str]) -> None:
    """Each of `runs` is a test's folder, or anything that `load` takes."""
    if len(runs) > MAX_RUNS:
        raise ConfigError(f"{len(runs)} runs do not fit side by side; give up to {MAX_RUNS}")
    require_replaceable(out)
    write_page(out, [_findings(run.expanduser(), cfg, overrides) for run in runs])
    logger.info("Wrote %s", out)


def _findings(run: Path, recipe: str | None, overrides: list[str]) -> Findings:
    """Return those of an earlier test of the same weights, settings and data, or test now."""
    has_own_settings = not recipe and not overrides
    if (run / FINDINGS_FILE).exists() and not any(run.glob("*.params")):
        if not has_own_settings:
            raise ConfigError(f"{run}: is a finished test; give its run with --cfg or --set")
        return read_findings(run / FINDINGS_FILE)

    predictor = make_predictor(*open_model(run, recipe, overrides))
    cfg = predictor.model.cfg
    folder = results.results_folder(predictor)
    earlier = results.stored_findings(folder)
    try:
        test_set = open_test_set(cfg)
    except (ConfigError, DataError) as error:
        if not has_own_settings:
            raise
        if earlier and _stands_without_data(earlier, predictor):
            logger.warning("%s: shows its earlier test, unchecked: %s", run, error)
            earlier["note"] = "The data was not found, so it may have changed since this test."
            return earlier
        logger.warning("%s stays without scores: %s", run, error)
        return untested(predictor.model, predictor.source, "its test set could not be read")

    if earlier and results.is_same_test(earlier, predictor, test_set.fingerprint(cfg)):
        logger.info('Using the test in "%s"', folder)
        return earlier
    coverage = require_fair_test(predictor, test_set)
    logger.info('Testing "%s" on %s', predictor.source.path, test_set.imdb.image_set)
    with tempfile.TemporaryDirectory() as scratch:
        return run_test(predictor, test_set, coverage, Path(scratch))


def _stands_without_data(findings: Findings, predictor: Predictor) -> bool:
    """Tell whether the data's folder is gone, and `findings` are of these weights and settings."""
    cfg = predictor.model.cfg
    tested_with = findings["settings"]
    return (
        not Path(cfg.dataset.dataset_path).expanduser().exists()
        and findings["fingerprint"] == predictor.source.fingerprint()
        and all(tested_with.get(key, now) == now for key, now in scoring_settings(cfg).items())
    )
