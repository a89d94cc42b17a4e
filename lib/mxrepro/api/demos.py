"""The whole job, from data to scores and drawings, on generated data."""

import filecmp
import logging
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from mxrepro.api.testing import evaluate
from mxrepro.api.training import train
from mxrepro.config import load_config
from mxrepro.config.loading import parse_overrides
from mxrepro.errors import DataError
from mxrepro.models import model_class
from mxrepro.structures import Scores
from mxrepro.utils import runtime
from mxrepro.utils.files import files_under, locked

logger = logging.getLogger(__name__)


def run_demo(model: str, out_dir: Path, overrides: Sequence[str] = ()) -> Scores:
    """Train the recipe `<model>/demo`, and score it on samples that it did not train on."""
    changes = {"output_path": str(out_dir)} | parse_overrides(overrides)
    # A wrong setting stops it before anything is written.
    symbol = load_config(f"{model}/demo", changes).symbol
    runtime.start()
    with locked(out_dir, "running the demo"):
        logger.info("Generating data in %s", out_dir)
        cfg = load_config(f"{model}/demo", _generate_data(symbol, out_dir) | changes)
        train(cfg, restart=True)
        return evaluate(cfg, vis=True)


def _generate_data(symbol: str, out_dir: Path) -> dict[str, object]:
    """Put the data in `out_dir`, overwriting nothing, and return the settings that locate it."""
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out_dir) as scratch:
        settings = model_class(symbol).demo_data(Path(scratch))
        for generated in Path(scratch).iterdir():
            target = out_dir / generated.name
            if not os.path.lexists(target):
                generated.rename(target)
            elif not _same_files(generated, target):
                raise DataError(
                    f"{target}: exists, and is not this demo's data; move it, or choose another "
                    "folder for --out"
                )
    for key, value in settings.items():
        if isinstance(value, str) and Path(value).is_relative_to(scratch):
            settings[key] = str(out_dir / Path(value).relative_to(scratch))
    return settings


def _same_files(first: Path, second: Path) -> bool:
    names = [path.relative_to(first) for path in files_under(first)]
    if names != [path.relative_to(second) for path in files_under(second)]:
        return False
    return all(filecmp.cmp(first / name, second / name, shallow=False) for name in names)
