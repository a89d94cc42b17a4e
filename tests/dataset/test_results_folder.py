import numpy as np
import pytest

from mxrepro.dataset.icdar2015 import Icdar2015
from mxrepro.dataset.pascal_voc import PascalVOC
from mxrepro.dataset.saliency import SaliencySet
from mxrepro.structures import Boxes
from mxrepro.structures.saliency import SaliencyMap
from mxrepro.structures.text import Quads
from tests.dataset.test_layout import MASK, lay_out

BOX = Boxes(np.array([[4.0, 4, 29, 29]]), np.array([1]), np.array([0.9]), [])
FORMATS = {
    "PascalVOC": (lambda root: PascalVOC(".", "", root, classes=["cat"]), BOX),
    "saliency": (lambda root: SaliencySet(root, "."), SaliencyMap(MASK)),
    "icdar2015": (lambda root: Icdar2015(".", root), Quads(np.zeros((0, 4, 2)), np.zeros(0))),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_only_our_own_results_are_overwritten(tmp_path, kind):
    open_set, prediction = FORMATS[kind]
    imdb = open_set(lay_out(tmp_path / "data", kind, "images", "labels", "a"))

    def evaluate():
        imdb.evaluate([(0, prediction)], tmp_path)
        return sorted(path for path in (tmp_path / "results").rglob("*") if path.is_file())

    (ours,) = evaluate()
    content = ours.read_bytes()
    assert evaluate() == [ours]
    ours.write_bytes(b"corrected by hand")
    assert [path.read_bytes() for path in evaluate()] == [content, b"corrected by hand"]
