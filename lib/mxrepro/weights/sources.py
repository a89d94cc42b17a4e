"""Finding weights, on disk or in a model zoo, and reading them whatever their format."""

import logging
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path

from mxrepro.checkpoint.choice import choose_checkpoint, find_run
from mxrepro.checkpoint.file import Checkpoint, read_checkpoint
from mxrepro.checkpoint.run_folder import weights_in
from mxrepro.errors import WeightsError
from mxrepro.utils import runtime
from mxrepro.weights import darknet, shipped, tensorflow, timm

logger = logging.getLogger(__name__)

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def read_weights(path: Path) -> Checkpoint:
    """Return a file's arrays under its own names."""
    if index := tensorflow.locate(path):
        return Checkpoint(index, tensorflow.read_bundle(index), None)
    if path.suffix.lower() == ".safetensors":
        return Checkpoint(path, timm.read_safetensors(path), None)
    if darknet.is_weights(path):
        return Checkpoint(path, {darknet.FLOATS: darknet.read_floats(path)}, None)
    return read_checkpoint(path)


def find_local_weights(name: str, epoch: int = 0) -> Path | None:
    """Return the file of a path, a `.params` prefix, a run's folder or a shipped model's name."""
    path = Path(name).expanduser()
    for candidate in (Path(f"{path}-{epoch:04d}.params"), path, path / "model.safetensors"):
        if candidate.is_file() or tensorflow.locate(candidate):
            return candidate
    if path.is_dir() and weights_in(path):
        return choose_checkpoint(find_run(path), "auto")
    return shipped.find_shipped(name)


def locate_weights(name: str, epoch: int = 0) -> Path:
    """Return local weights, or download those of that name from Hugging Face or GluonCV's zoo."""
    local = find_local_weights(name, epoch)
    if local:
        return local
    path = Path(name).expanduser()
    numbered = Path(f"{path}-{epoch:04d}.params")
    if name.lower().startswith("gluoncv/"):
        return _from_zoo(name.lower().removeprefix("gluoncv/"))
    is_file_name = path.suffix.lower() in (".params", ".safetensors") or darknet.is_weights(path)
    # A mistyped local prefix must not be sent to a server as a name.
    if (
        _HUB_NAME.fullmatch(name)
        and not is_file_name
        and (name.startswith("timm/") or not path.parent.is_dir())
    ):
        return _download(name)
    raise WeightsError(
        f"{path if is_file_name else numbered}: no such file; set network.pretrained to a .params "
        "file or prefix, a .safetensors file, a name from `mxrepro models`, or a Hugging Face name "
        "such as timm/resnet50.tv_in1k"
    )


def _from_zoo(name: str) -> Path:
    store = runtime.gluoncv().model_zoo.model_store
    try:
        with redirect_stdout(sys.stderr):
            return Path(store.get_model_file(name))
    except Exception as cause:  # It raises ValueError, RuntimeError and those of requests.
        raise WeightsError(
            f"gluoncv/{name}: GluonCV's model zoo did not supply it ({type(cause).__name__}); "
            "check the name and the connection. YOLOv3 can also start from Darknet's file, with "
            "--set network.pretrained=darknet53.conv.74, or from a timm backbone, with --set "
            "network.BACKBONE=resnet50_v1b --set network.pretrained=timm/resnet50.tv_in1k"
        ) from cause


def _download(name: str) -> Path:
    import huggingface_hub

    # It logs each retry, and advice about tokens.
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    cached = huggingface_hub.try_to_load_from_cache(name, "model.safetensors")
    if isinstance(cached, str):
        return Path(cached)
    logger.info("Downloading %s from Hugging Face", name)
    try:
        return Path(huggingface_hub.hf_hub_download(name, "model.safetensors"))
    except Exception as cause:  # Its HTTP client's errors have no common base.
        raise WeightsError(
            f"{name}: no such local weights, and Hugging Face did not supply them "
            f"({type(cause).__name__}); check the name and the connection, or set "
            "network.pretrained to a downloaded model.safetensors"
        ) from cause
