"""Images with their edges, in the layout of BSDS500. They are only trained on."""

import io
import resource
import threading
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from easydict import EasyDict
from joblib.externals.loky import get_reusable_executor
from scipy.io import loadmat

from mxrepro.dataset.mask_file import Mask, read_mask
from mxrepro.dataset.saliency import EdgeLayout, SaliencySet, edge_folders
from mxrepro.errors import DataError
from mxrepro.utils.files import MEGABYTE, StrPath, files_under, parsed_once, read_bytes

MAX_BYTES = 256 * MEGABYTE
_limit_memory = partial(resource.setrlimit, resource.RLIMIT_DATA, (1024 * MEGABYTE,) * 2)
_one_at_a_time = threading.Lock()


def _try_loading(content: bytes, path: Path) -> None:
    """Load a file in a process of its own, since a damaged one can crash SciPy."""
    quiet = {"PYTHONFAULTHANDLER": "", "OPENBLAS_NUM_THREADS": "1"}
    try:
        with _one_at_a_time:
            process = get_reusable_executor(1, timeout=60, env=quiet, initializer=_limit_memory)
            process.submit(loadmat, io.BytesIO(content), variable_names=["groundTruth"]).result()
    except Exception as cause:  # SciPy has no one class of error for a damaged file.
        raise DataError(
            f"{path}: damaged, or not a MATLAB file; replace it, or save it with -v7"
        ) from cause


_require_loadable = parsed_once(_try_loading, MAX_BYTES)


def read_boundaries(path: Path) -> np.ndarray:
    """Return (H, W) uint8: 255 × the mean of the annotators' `Boundaries`."""
    _require_loadable(path)
    variables = loadmat(io.BytesIO(read_bytes(path, MAX_BYTES)), variable_names=["groundTruth"])
    try:
        people = (p for cell in variables["groundTruth"].flat for p in np.ravel(cell))
        drawn = np.stack([person["Boundaries"] > 0 for person in people])
        if drawn.ndim != 3 or not drawn.size:
            raise ValueError(drawn.shape)
    except (LookupError, TypeError, ValueError) as cause:
        raise DataError(
            f"{path}: has no `groundTruth` whose annotators have `Boundaries` of one size; use "
            "BSDS500's own files, or PNG images of the edges"
        ) from cause
    return np.rint(255 * drawn.mean(axis=0)).astype(np.uint8, order="C")


class Bsds500(SaliencySet):
    """Its ground truth is 255 × the share of annotators who drew an edge."""

    layout_class = EdgeLayout
    class_name = "edge"
    interpolation = cv2.INTER_AREA  # Picking pixels would break thin lines.

    def __init__(self, root: StrPath, image_set: str) -> None:
        root = Path(root).expanduser()
        # The official archive has a second, small copy of the layout, in `bench`.
        folders = edge_folders(files_under(root))
        inner = [folder for folder in folders if folder.is_relative_to(root)]
        super().__init__(inner[0] if inner else root, image_set)
        if not self.labelled:
            raise DataError(
                f"{self.layout.root}: the images of {image_set!r} have no edge ground truth; put a "
                ".mat or .png file of the same name for each under groundTruth/"
            )

    @classmethod
    def from_config(cls, cfg: EasyDict, image_set: str) -> "Bsds500":
        return cls(cfg.dataset.edge_path, image_set)

    def read_truth(self, path: Path) -> Mask:
        return Mask(read_boundaries(path)) if path.suffix.lower() == ".mat" else read_mask(path)
