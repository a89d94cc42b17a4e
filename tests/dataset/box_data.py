"""The same objects, saved in each format of boxes."""

import json

from mxrepro.api.recipes import recognise
from mxrepro.errors import DataError
from tests.helpers import noise, sets, voc_xml, write

CLASSES = ["cat", "hot dog"]
CATEGORY_IDS = [3, 17]
# The class's number from 0, and x, y, width, height, in images of 60 × 40.
SCENES = [[(1, 4, 2, 16, 8), (0, 0, 0, 60, 40)], [(0, 31, 7, 1, 13)], [], [(1, 20, 10, 40, 30)]]
TRUTH = [
    ([[4, 2, 19, 9], [0, 0, 59, 39]], [2, 1]),
    ([[31, 7, 31, 19]], [1]),
    ([], []),
    ([[20, 10, 59, 39]], [2]),
]
NAMES = [f"IMG {number}.v2.png" for number in range(len(SCENES))]
TINY = sets(
    SCALES="[64, 96]",
    network__WIDTH=8,
    network__RPN_CHANNELS=16,
    network__HEAD_CHANNELS=16,
    network__pretrained="random",
    TRAIN__end_epoch=1,
)


def recognised(folder, model=None):
    """Return the format that `init` takes a folder for, or None."""
    try:
        return recognise(folder, model=model)
    except DataError:
        return None


def truths(imdb):
    return [(t.xyxy.tolist(), t.labels.tolist()) for t in map(imdb.truth, range(len(imdb)))]


def write_images(folder, seed=0):
    return [write(folder / name, noise(seed=seed + n)) for n, name in enumerate(NAMES)]


def instances(prefix=""):
    boxes = [(n, label, box) for n, scene in enumerate(SCENES) for label, *box in scene]
    return {
        "images": [
            {"id": 10 * n, "file_name": prefix + name, "width": 60, "height": 40}
            for n, name in enumerate(NAMES)
        ],
        "annotations": [
            {"id": n, "image_id": 10 * picture, "category_id": CATEGORY_IDS[label], "bbox": box}
            for n, (picture, label, box) in enumerate(boxes)
        ],
        "categories": [{"id": 17, "name": "hot dog"}, {"id": 3, "name": "cat"}],
    }


def write_json(path, document):
    return write(path, json.dumps(document))


def write_darknet(folder):
    for name, scene in zip(NAMES, SCENES, strict=True):
        rows = (
            f"{c} {(x + w / 2) / 60:.6f} {(y + h / 2) / 40:.6f} {w / 60:.6f} {h / 40:.6f}\n"
            for c, x, y, w, h in scene
        )
        write((folder / name).with_suffix(".txt"), "".join(rows))


def write_voc(folder):
    for name, scene in zip(NAMES, SCENES, strict=True):
        objects = ((CLASSES[c], (x + 1, y + 1, x + w, y + h)) for c, x, y, w, h in scene)
        write((folder / name).with_suffix(".xml"), voc_xml(*objects))
