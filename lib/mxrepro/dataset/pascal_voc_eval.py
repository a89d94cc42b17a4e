"""`voc_eval` and `voc_ap`, as Deformable-ConvNets has them."""

import math
from pathlib import Path

import numpy as np

from mxrepro.dataset.pascal_voc import VocLayout, read_annotation
from mxrepro.dataset.voc_results import read_results
from mxrepro.evaluation.voc import match, voc_ap
from mxrepro.structures import Objects
from mxrepro.utils.files import StrPath
from mxrepro.utils.names import class_key

__all__ = ["voc_ap", "voc_eval"]


def voc_eval(
    detpath: str,
    annopath: str,
    imageset_file: StrPath,
    classname: str,
    annocache: StrPath | None = None,
    ovthresh: float = 0.5,
    use_07_metric: bool = False,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return one class's recall, precision and AP, which is NaN if it has no objects.

    `detpath.format(classname)` is its results file and `annopath.format(id)` an annotation.
    Nothing is cached, so `annocache` is not used.
    """
    ids = dict.fromkeys(VocLayout(Path(annopath).parent).read_list(Path(imageset_file)))
    truth = []
    for identifier in ids:
        objects = read_annotation(annopath.format(identifier)).objects
        truth.append(
            Objects(
                np.array([o.bbox for o in objects]).reshape(-1, 4).clip(min=1) - 1,
                np.array([class_key(o.name) == class_key(classname) for o in objects], int),
                np.array([o.difficult for o in objects], bool),
            )
        )
    found = read_results(detpath.format(classname), {name: i for i, name in enumerate(ids)})
    matches = match(found, truth, 1)
    rec, prec = matches.curve(ovthresh)
    return rec, prec, voc_ap(rec, prec, use_07_metric) if matches.num_objects else math.nan
