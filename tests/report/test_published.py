import json

import numpy as np
import pytest
import yaml

from mxrepro.checkpoint.file import Record
from mxrepro.config import load_config
from mxrepro.report.published import published
from tests.helpers import LEGACY_YAML, ROOT, VOC_RECIPE

VOC07 = "rfcn/resnet_v1_101_voc07_rfcn_end2end_ohem"


def ids(count):
    return [f"test/img_{number + 1}" for number in range(count)]


def record(cfg, epoch=None):
    return Record([], json.loads(json.dumps(cfg)), epoch or cfg.TRAIN.end_epoch, 0, 1000)


@pytest.mark.parametrize("file", sorted(ROOT.glob("lib/mxrepro/models/*/published.yaml")))
def test_each_entry_is_found_for_its_own_recipe(file):
    for entry in yaml.safe_load(file.read_text()):
        cfg = load_config(entry["recipe"], entry.get("with", {}) | {"name": "mine", "seed": 3})
        assert published(cfg, record(cfg), ids(entry["samples"]))["scores"] == entry["scores"]


def test_the_classes_add_up_to_the_published_means():
    scores = published(load_config(VOC07), None, ids(4952))["scores"]
    for iou in (0.5, 0.7):
        each = [scores[f"AP@{iou}/{name}"] for name in load_config(VOC07).dataset.classes]
        assert np.mean(each) == pytest.approx(scores[f"mAP@{iou}"], abs=1e-4)


def test_the_originals_yaml_is_the_papers_recipe(shared):
    assert (
        published(load_config(shared / LEGACY_YAML), None, ids(4952))["scores"]["mAP@0.5"] == 0.796
    )


def test_nothing_else_is_set_against_a_paper():
    paper, quick = load_config(VOC_RECIPE), load_config("rfcn/resnet18_voc07_quick")
    assert not published(quick, record(quick), ids(4952))
    assert not published(paper, record(paper), ids(240))
    assert not published(paper, record(paper, epoch=2), ids(4952))
    assert not published(load_config(VOC_RECIPE, {"SCALES": [320, 533]}), record(paper), ids(4952))
    for change in ({"TRAIN.lr": 0.1}, {"dataset.image_set": "a"}, {"network.pretrained": "random"}):
        assert not published(paper, record(load_config(VOC_RECIPE, change)), ids(4952))
    assert not published(load_config(VOC_RECIPE, {"TEST.test_epoch": 1}), None, ids(4952))
    words = load_config("pixellink/vgg16_4s_ic15")
    assert not published(words, record(words), [f"receipt{number}" for number in range(500)])
