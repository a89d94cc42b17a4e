"""The commands and their flags. `run` names a function of `commands`."""

import argparse
from typing import NoReturn

from mxrepro import __version__
from mxrepro.registry import EXPORT_FORMATS, recipe_folders

# Each protocol's title, and what its --truth and --results are.
_PROTOCOLS = {
    "voc": (
        "PASCAL VOC detection",
        "a VOCdevkit, or any folder of VOC XML, Darknet or labelme labels",
        "folder of comp4_det_<list>_<class>.txt",
    ),
    "coco": ("COCO detection", "an instances JSON file", "a results JSON file"),
    "kitti": ("KITTI 3D detection", "folder or zip of labels", "folder or zip of <frame>.txt"),
    "icdar2015": ("ICDAR 2015 text", "zip or folder of gt_*.txt", "zip or folder of res_*.txt"),
    "saliency": ("salient objects", "folder of masks", "folder of maps with the masks' stems"),
}
_MODEL = "a name from `mxrepro models`, a run's folder, an export or weights"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message}; see {self.prog} --help\n")


def fraction(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not between 0 and 1")
    return float(text)


def score(text: str) -> float:
    if not float(text) >= 0:
        raise argparse.ArgumentTypeError(f"{text} is not 0 or more")
    return float(text)


def minutes(text: str) -> float:
    if not 0 < float(text) <= 100_000:
        raise argparse.ArgumentTypeError(f"{text} is not above 0 and at most 100,000")
    return float(text)


def count(text: str) -> int:
    if not 1 <= int(text) <= 256:
        raise argparse.ArgumentTypeError(f"{text} is not between 1 and 256")
    return int(text)


def size(text: str) -> tuple[int, int]:
    width, height = text.lower().replace("×", "x").split("x")
    return int(width), int(height)


def batch(text: str) -> int | str:
    return "free" if text.lower() == "free" else count(text)


def _overrides(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--import",
        dest="imports",
        action="append",
        default=[],
        metavar="FILE",
        help="run a Python file that registers your own classes; may be repeated",
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=value",
        help="change a setting, such as TRAIN.lr=1e-3; the value is YAML; may be repeated",
    )


def _recipe(parser: argparse.ArgumentParser, required: bool = True) -> None:
    parser.add_argument("--cfg", required=required, help="a YAML file, or a shipped <model>/<name>")
    _overrides(parser)


def _json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print only the scores, as JSON")


def _training(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--frequent", type=int, help="updates between log lines")
    parser.add_argument(
        "--workers", type=count, help="processes on this machine that share updates"
    )
    parser.add_argument("--hosts", type=count, default=1, help="machines that run as many workers")
    parser.add_argument("--host-rank", type=int, default=0, help="this machine's number, from 0")
    parser.add_argument("--master", default="", metavar="HOST:PORT", help="where machine 0 listens")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--resume", action="store_true", help="go on from the newest checkpoint")
    start.add_argument("--restart", action="store_true", help="move an earlier run aside")


def _testing(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--thresh", type=fraction, help="lowest score kept (TEST.score_thresh)")
    parser.add_argument("--vis", action="store_true", help="save images with their detections")
    parser.add_argument("--shuffle", action="store_true", help="take the images in random order")
    parser.add_argument("--ignore_cache", action="store_true", help="no effect: nothing is cached")
    _json(parser)


def build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="mxrepro", description="Vision papers reproduced on MXNet.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        added.set_defaults(run=name.replace("-", "_"))
        return added

    demo = command("demo", "train and test a small model on generated data")
    demos = list(recipe_folders())
    demo.add_argument("model", nargs="?", default=demos[0], choices=demos)
    demo.add_argument("--out", default="output/demo", help="folder to write to (%(default)s)")
    _overrides(demo)
    _json(demo)

    init = command("init", "write a recipe for a folder of labelled data")
    init.add_argument("data", metavar="DATA", nargs="?", help="the folder; it is not written to")
    init.add_argument("--images", metavar="DIR", help="the images or scans, if not all of DATA")
    init.add_argument("--labels", metavar="DIR", help="the ground truth, if not all of DATA")
    init.add_argument("--out", required=True, help="the YAML file to write")
    models = f"{', '.join(demos)} or a network; by default, one that suits the data"
    init.add_argument("--model", help=models)
    init.add_argument("--minutes", type=minutes, metavar="N", help="train for about this long")
    _overrides(init)

    _recipe(command("check", "report on the install, and on a recipe's data and weights"), False)

    shipped = command("models", "list the trained models that come with mxrepro")
    shipped.add_argument("name", nargs="?", help="print this model's card")

    train = command("train", "train from a recipe")
    _recipe(train)
    _training(train)

    test = command("test", "score a trained model on a recipe's test set")
    _recipe(test, required=False)
    test.add_argument("--model", help=f"{_MODEL}, if not the recipe's")
    _testing(test)

    both = command("train-test", "train, then test")
    _recipe(both)
    _training(both)
    _testing(both)

    predict = command("predict", "run a trained model on files, folders or videos")
    predict.add_argument("inputs", nargs="+", metavar="FILE-or-FOLDER")
    predict.add_argument("--model", required=True, help=_MODEL)
    _recipe(predict, required=False)
    predict.add_argument("--threshold", type=score, help="lowest score; the model has a default")
    predict.add_argument(
        "--maps", action="store_const", const=True, help="also save inner maps (TEST.maps)"
    )
    predict.add_argument(
        "--cutout", action="store_const", const=True, help="also cut out (TEST.cutout)"
    )
    predict.add_argument(
        "--out", default="output/predictions", help="folder to write to (%(default)s)"
    )

    export = command("export", "write a trained model for another program")
    export.add_argument(
        "--model", required=True, help="a name from `mxrepro models`, a run's folder or weights"
    )
    _recipe(export, required=False)
    export.add_argument("--format", required=True, choices=EXPORT_FORMATS)
    export.add_argument("--int8", action="store_true", help="quantise ONNX on the recipe's data")
    export.add_argument("--max-loss", type=fraction, help="of the score, for --int8 (0.01)")
    export.add_argument("--size", type=size, metavar="WxH", help="fix the ONNX input's size")
    export.add_argument("--batch", type=batch, metavar="N", help="images in a pass, or `free` (1)")
    export.add_argument(
        "--decoded", action="store_true", help="an ONNX detector from uint8 pixels to final boxes"
    )
    export.add_argument("--out", required=True, help="folder to write to")

    report = command("report", "write one HTML page on what some runs learned")
    report.add_argument("runs", nargs="+", metavar="RUN")
    _recipe(report, required=False)
    report.add_argument("--out", default="report.html", help="the page to write (%(default)s)")

    protocols = command("score", "score results files").add_subparsers(
        required=True, metavar="PROTOCOL"
    )
    for name, (title, truth, results) in _PROTOCOLS.items():
        protocol = protocols.add_parser(name, help=title, description=title)
        protocol.set_defaults(run="score", protocol=name)
        protocol.add_argument("--truth", required=True, help=truth)
        protocol.add_argument("--results", required=True, help=results)
        _json(protocol)
    kitti = protocols.choices["kitti"]
    kitti.set_defaults(run="score_kitti")
    kitti.add_argument("--image-set", metavar="LIST", help="a .txt list of the frames to score")
    voc = protocols.choices["voc"]
    voc.set_defaults(run="score_voc")
    voc.add_argument("--image-set", default="2007_test", help="a set or a .txt list (%(default)s)")
    voc.add_argument("--ap-method", default="auto", choices=["auto", "11point", "area"])
    voc.add_argument("--exif", default="auto", choices=["auto", "upright", "stored"])
    return parser
