"""Write a run's weights in the compact form in which trained models are shipped."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from mxrepro.api.predicting import open_model
from mxrepro.checkpoint import compact
from mxrepro.checkpoint.file import Checkpoint, with_test_arrays, write_checkpoint
from mxrepro.checkpoint.settings import fit_config, true_settings
from mxrepro.config.loading import nest
from mxrepro.errors import MxreproError, WeightsError


def pack(run: str, out: Path, overrides: Sequence[str]) -> None:
    if out.exists() or out.suffix != compact.SUFFIX:
        raise WeightsError(f"{out}: give a new file that ends in {compact.SUFFIX}")
    cfg, checkpoint = open_model(run, overrides=overrides)
    if not isinstance(checkpoint, Checkpoint) or checkpoint.record is None:
        raise WeightsError(f"{run}: is no checkpoint of ours; give a run's folder")
    settings, _ = true_settings(fit_config(cfg, checkpoint), checkpoint)
    settings |= {"name": out.stem, "output_path": "./output"}
    arrays = checkpoint.arrays
    if settings.get("TRAIN.AVERAGE"):  # Only the averaged weights are of use.
        arrays = with_test_arrays(arrays)
    out.parent.mkdir(parents=True, exist_ok=True)
    write_checkpoint(out, arrays, replace(checkpoint.record, settings=nest(settings)))


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a run's folder, or a checkpoint")
    parser.add_argument("out", type=Path, help="such as experiments/rfcn/trained/NAME.npz")
    parser.add_argument("--set", action="append", default=[], metavar="TEST.KEY=value")
    args = parser.parse_args(argv)
    try:
        pack(args.run, args.out, args.set)
    except (MxreproError, OSError) as error:
        print(f"pack_model: error: {error}", file=sys.stderr)
        return 1
    print(f"Wrote {args.out}, {args.out.stat().st_size / 1e6:.1f} MB")
    return 0


if __name__ == "__main__":
    sys.exit(main())
