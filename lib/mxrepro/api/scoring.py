"""Scoring results files, whichever program wrote them."""

import logging
from collections import Counter
from importlib import import_module
from pathlib import Path

from mxrepro.config.schema import standard_classes
from mxrepro.dataset import PascalVOC
from mxrepro.dataset.boxes import BoxSet
from mxrepro.dataset.darknet import DarknetSet
from mxrepro.dataset.labelme import LabelmeSet
from mxrepro.dataset.voc_results import find_results
from mxrepro.errors import DataError
from mxrepro.structures import Scores
from mxrepro.utils.files import files_under
from mxrepro.utils.names import class_key, commonest_spellings

logger = logging.getLogger(__name__)

# By protocol: the module with its `score_files`, and the one with its `format_report`.
_MODULES = {
    "coco": ("coco_files", "coco"),
    "icdar2015": ("icdar2015", "icdar"),
    "saliency": ("saliency", "saliency"),
}


def score(protocol: str, truth: Path, results: Path) -> Scores:
    reader, evaluator = _MODULES[protocol]
    module = import_module(f"mxrepro.dataset.{reader}")
    scores = module.score_files(truth.expanduser(), results.expanduser())
    logger.info("%s", import_module(f"mxrepro.evaluation.{evaluator}").format_report(scores))
    return scores


def score_kitti(truth: Path, results: Path, image_set: Path | None = None) -> Scores:
    """Score the frames that the list `image_set` names, or else every frame that has labels."""
    # These load numba, which the other commands need not wait for.
    from mxrepro.dataset.kitti_files import read_frames
    from mxrepro.evaluation import kitti

    listing = image_set.expanduser() if image_set else None
    truths, found = read_frames(truth.expanduser(), results.expanduser(), listing)
    scores = kitti.score_frames(truths, found)
    logger.info("%s", kitti.format_report(scores, kitti.detected_classes(found)))
    return scores


def _open_boxes(truth: Path, image_set: str, ap_method: str, exif: str) -> BoxSet:
    """Open a set of VOC XML, or else of Darknet or labelme files, with the labels' own classes."""
    options = {"ap_method": ap_method, "exif": exif}
    has_xml = any(path.suffix.lower() == ".xml" for path in files_under(truth.expanduser()))
    imdb = PascalVOC(image_set, "", truth, classes=None, **options) if has_xml else None
    if imdb and imdb.labelled:
        labels = (imdb.annotation(index).objects for index in range(len(imdb)))
        found = commonest_spellings(Counter(box.name for boxes in labels for box in boxes))
        if {class_key(name) for name in found} <= set(standard_classes()["PascalVOC"]):
            return imdb
        return PascalVOC(image_set, "", truth, classes=found, **options)
    for kind in (DarknetSet, LabelmeSet):
        layout = kind.layout_class(truth)
        if layout.count_labelled():
            objects = Counter(c for name in layout.labelled_ids() for c in layout.classes_in(name))
            return kind(image_set, truth, layout.settings(objects)["dataset.classes"], **options)
    raise DataError(
        f"{truth}: the set {image_set!r} has no VOC XML files, nor images with Darknet or labelme "
        "files; give the folder of the ground truth, or use `score coco` for a COCO file"
    )


def score_voc(
    truth: Path, image_set: str, results: Path, ap_method: str = "auto", exif: str = "auto"
) -> Scores:
    """Score a folder of VOC results files."""
    if not results.is_dir():
        raise DataError(f"{results}: no such folder; give the folder of the results files")
    imdb = _open_boxes(truth, image_set, ap_method, exif)
    left_out = imdb.left_out()
    if left_out:
        raise DataError(
            f"{image_set}: {len(left_out)} of its files would be left out ({left_out[0]}); pair "
            "or remove them, or give a .txt list as --image-set"
        )
    scores = imdb.score(find_results(results, imdb.listing.source.stem, imdb.classes[1:]))
    logger.info("%s", imdb.report(scores))
    return scores
