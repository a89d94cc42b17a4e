"""The weights that a model starts from."""

import logging
import math
from collections.abc import Mapping

import numpy as np
from easydict import EasyDict

from mxrepro.checkpoint.file import Checkpoint, with_test_arrays
from mxrepro.errors import ConfigError, WeightsError
from mxrepro.registry import model_of
from mxrepro.structures import Arrays, Shapes
from mxrepro.weights.sources import locate_weights, read_weights

logger = logging.getLogger(__name__)

_LEAST_KEPT = 0.25


def random_arrays(shapes: Shapes, seed: int, xavier: bool = False) -> Arrays:
    """Return He-normal or Xavier-uniform kernels, zero biases and neutral batch norms."""
    rng = np.random.default_rng(seed)
    arrays = {}
    for key, shape in shapes.items():
        fan_in = math.prod(shape[1:])
        fan_out = shape[0] * math.prod(shape[2:])
        if not key.endswith("weight"):
            arrays[key] = np.full(shape, key.endswith(("gamma", "running_var")), np.float32)
        elif xavier:
            arrays[key] = (2 * rng.random(shape, np.float32) - 1) * math.sqrt(
                6 / (fan_in + fan_out)
            )
        else:
            arrays[key] = rng.standard_normal(shape, np.float32) * math.sqrt(2 / fan_in)
    return arrays


def pretrained(cfg: EasyDict) -> Checkpoint | None:
    """Return the file that `network.pretrained` names, or None if it asks for `random`."""
    if not cfg.network.pretrained:
        raise ConfigError(f"{cfg.name}: network.pretrained is empty; name weights, or 'random'")
    if cfg.network.pretrained.lower() == "random":
        return None
    weights = read_weights(locate_weights(cfg.network.pretrained))
    require_same_model(weights, cfg)
    logger.info('Starting from "%s"', weights.path)
    return weights


def require_same_model(weights: Checkpoint, cfg: EasyDict) -> None:
    """Refuse to start from a checkpoint of another of our models."""
    symbol = weights.record.settings["symbol"] if weights.record else cfg.symbol
    if model_of(symbol) != model_of(cfg.symbol):
        or_import = "" if model_of(symbol) else ", or give that class with --import FILE"
        raise WeightsError(
            f"{weights.path}: is a {symbol}; start from a {cfg.symbol} or its backbone{or_import}"
        )


def below(prefix: str, arrays: Mapping[str, np.ndarray]) -> Arrays:
    """Return a child block's arrays, which are by path, under their checkpoint keys."""
    return {
        f"{'aux' if '.running_' in path else 'arg'}:{prefix}.{path}": value.astype(np.float32)
        for path, value in arrays.items()
    }


def keep_what_fits(fresh: Arrays, trained: Checkpoint, anew: tuple[str, ...] = ()) -> Arrays:
    """Return `fresh` with each array that `trained` has in its shape, but for those in `anew`."""
    old = with_test_arrays(trained.arrays)
    kept = {
        key: old[key]
        for key, value in fresh.items()
        if key in old and old[key].shape == value.shape and not key[4:].startswith(anew)
    }
    share = sum(value.size for value in kept.values()) / sum(value.size for value in fresh.values())
    if share < _LEAST_KEPT:
        raise WeightsError(
            f"{trained.path}: fits only {share:.0%} of this network; use the network settings that "
            "it was trained with, or other weights"
        )
    if new := [*dict.fromkeys(key[4:].rpartition(".")[0] for key in fresh if key not in kept)]:
        shown = ", ".join(new[:8]) + ", ..." * (len(new) > 8)
        logger.warning(
            "%d layers start fresh, since %s does not fit: %s", len(new), trained.path, shown
        )
    return fresh | kept
