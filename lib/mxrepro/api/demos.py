"""The whole job, from data to scores and pictures, on generated data."""

import logging
from collections.abc import Sequence
from pathlib import Path

from mxrepro.api.testing import evaluate
from mxrepro.api.training import train
from mxrepro.config import load_config
from mxrepro.config.loading import parse_overrides
from mxrepro.dataset.shapes import write_shapes
from mxrepro.structures import Scores
from mxrepro.utils import runtime
from mxrepro.utils.files import locked

logger = logging.getLogger(__name__)


def run_demo(model: str, out_dir: Path, overrides: Sequence[str] = ()) -> Scores:
    """Train the recipe `<model>/demo`, and score it on pictures that it did not train on."""
    data = out_dir / "shapes"
    paths = {"output_path": str(out_dir), "dataset.dataset_path": str(data)}
    cfg = load_config(f"{model}/demo", paths | parse_overrides(overrides))
    runtime.start()
    with locked(out_dir, "running the demo"):
        logger.info("Drawing pictures of shapes in %s", data)
        write_shapes(data, {"train": 300, "test": 60})
        train(cfg, restart=True)
        return evaluate(cfg, vis=True)
