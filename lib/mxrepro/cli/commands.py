"""Each command: from its flags to a job of `api`. What one returns is printed.

A command imports its own job alone, since importing all of them takes a second.
"""

import json
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path

from easydict import EasyDict

from mxrepro.checkpoint.run_folder import RunFolder
from mxrepro.checkpoint.settings import load_recipe
from mxrepro.errors import ConfigError
from mxrepro.mxnet_import import python_is_supported
from mxrepro.structures import Scores
from mxrepro.utils import runtime
from mxrepro.utils.console import log_to_file


def _overrides(args: Namespace) -> list[str]:
    """Return the --set values, and the flags that stand for a setting."""
    flags = {"frequent": "default.frequent", "thresh": "TEST.score_thresh"}
    flags |= {"maps": "TEST.maps", "cutout": "TEST.cutout"}
    given = {key: getattr(args, flag, None) for flag, key in flags.items()}
    return [*args.set, *(f"{key}={value}" for key, value in given.items() if value is not None)]


def _config(args: Namespace) -> EasyDict:
    return load_recipe(args.cfg, _overrides(args))


def _result(args: Namespace, scores: Scores) -> str | None:
    return json.dumps(scores) if args.json else None


def import_files(files: Sequence[str]) -> None:
    from mxrepro.api import registering

    if python_is_supported():
        runtime.start()  # Before a file imports MXNet without our settings.
    for file in files:
        registering.import_file(Path(file))


def models(args: Namespace) -> str:
    from mxrepro.weights import shipped

    return shipped.card(args.name) if args.name else shipped.listing()


def demo(args: Namespace) -> str | None:
    from mxrepro.api import demos

    return _result(args, demos.run_demo(args.model, Path(args.out), args.set))


def init(args: Namespace) -> None:
    from mxrepro.api import recipes

    images = args.images or args.data
    labels = args.labels or args.data
    if not (images and labels):
        raise ConfigError("no data to read; give its folder, or both --images DIR and --labels DIR")
    out = Path(args.out)
    recipes.write_recipe(Path(images), out, args.model, args.set, Path(labels), args.minutes)


def check(args: Namespace) -> None:
    from mxrepro.api import checking

    checking.check(_config(args) if args.cfg else None)


def train(args: Namespace) -> None:
    from mxrepro.api import checking, launching, library

    layout = launching.Layout(args.workers or 1, args.hosts, args.host_rank, args.master)
    if not args.workers and layout == launching.Layout(1):
        library.train(args.cfg, _overrides(args), resume=args.resume, restart=args.restart)
        return
    cfg = _config(args)
    checking.log_learning_rate_drops(cfg)
    flags = [flag for flag in ("resume", "restart") if vars(args)[flag]]
    flags += [f"import={file}" for file in args.imports]
    launching.train_with_workers(cfg, layout, flags)


def test(args: Namespace) -> str | None:
    from mxrepro.api import library

    run = getattr(args, "model", None)
    scores = library.test(run, args.cfg, _overrides(args), vis=args.vis, shuffle=args.shuffle)
    return _result(args, scores)


def train_test(args: Namespace) -> str | None:
    from mxrepro.api import testing

    cfg = _config(args)
    testing.require_testable(cfg)
    with log_to_file(RunFolder.of(cfg).path, cfg.name):
        train(args)
        return None if args.host_rank else test(args)


def predict(args: Namespace) -> None:
    from mxrepro.api import batch, predicting

    batch.predict_files(
        lambda: predicting.load(args.model, args.cfg, _overrides(args)),
        args.inputs,
        Path(args.out),
        args.threshold,
    )


def export(args: Namespace) -> None:
    from mxrepro.api import library

    options = {"int8": args.int8, "max_loss": args.max_loss, "cfg": args.cfg, "overrides": args.set}
    options |= {"size": args.size, "batch": args.batch, "decoded": args.decoded}
    library.export(args.model, args.out, args.format, **options)


def report(args: Namespace) -> None:
    from mxrepro.api import reporting

    reporting.write_report([*map(Path, args.runs)], Path(args.out), args.cfg, args.set)


def score(args: Namespace) -> str | None:
    from mxrepro.api import scoring

    runtime.require("cv2")
    return _result(args, scoring.score(args.protocol, Path(args.truth), Path(args.results)))


def score_kitti(args: Namespace) -> str | None:
    from mxrepro.api import scoring

    image_set = Path(args.image_set) if args.image_set else None
    return _result(args, scoring.score_kitti(Path(args.truth), Path(args.results), image_set))


def score_voc(args: Namespace) -> str | None:
    from mxrepro.api import scoring

    scores = scoring.score_voc(
        Path(args.truth), args.image_set, Path(args.results), args.ap_method, args.exif
    )
    return _result(args, scores)
