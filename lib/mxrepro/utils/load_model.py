"""Checkpoints as MXNet arrays, for use in one's own code."""

from pathlib import Path

import mxnet as mx

from mxrepro.checkpoint.file import read_checkpoint, with_test_arrays

Params = dict[str, mx.nd.NDArray]


def load_param(
    prefix: str,
    epoch: int,
    convert: bool = False,
    ctx: mx.Context | None = None,
    process: bool = False,
) -> tuple[Params, Params]:
    """Return the parameters and the statistics in `<prefix>-<epoch>.params`.

    `convert` puts them on `ctx`. `process` swaps in the `_test` arrays, as testing needs.
    """
    arrays = read_checkpoint(Path(f"{prefix}-{epoch:04d}.params")).arrays
    if process:
        arrays = with_test_arrays(arrays)
    device = ctx if convert and ctx else mx.cpu()

    def group(kind: str) -> Params:
        return {
            key.removeprefix(kind): mx.nd.array(value, device, value.dtype)
            for key, value in arrays.items()
            if key.startswith(kind)
        }

    return group("arg:"), group("aux:")
