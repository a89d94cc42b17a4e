import json
import math

import mxnet as mx
import numpy as np
import pytest
from easydict import EasyDict

from mxrepro.config import config_from_settings, load_config
from mxrepro.config.loading import flatten
from mxrepro.core import metric
from mxrepro.core.optimizers import FusedOptimizer, Optimizer, ParamGroup
from mxrepro.dataset import PascalVOC
from mxrepro.models.rfcn.inputs import training_inputs
from mxrepro.models.rfcn.model import RFCN
from mxrepro.symbols.resnet import ResNet
from mxrepro.utils.image import resize, transform
from mxrepro.utils.load_model import load_param
from mxrepro.utils.lr_scheduler import WarmupMultiFactorScheduler, make_schedule
from tests.helpers import LEGACY_YAML, VOC_RECIPE, voc_xml, write
from tests.parity.recorded import case, close, recorded


@pytest.mark.parametrize("name", ["up", "capped", "down", "stride32"])
def test_resize_and_transform(name):
    c = case("image", name)
    resized, scale = resize(c.bgr, c.target_size, c.max_size, c.stride)
    assert scale == pytest.approx(c.scale)
    close(resized, c.resized, 0)
    close(transform(resized, [103.06, 115.90, 123.15]), c.tensor)


def test_input_and_feature_sizes():
    table, feat, trunk = case("image", "table"), case("image", "feat"), ResNet(101)
    for row, in_hw in enumerate(table.in_hw):
        resized, scale = resize(np.zeros((*in_hw, 3), np.uint8), 600, 1000)
        assert list(resized.shape[:2]) == table.out_hw[row].tolist()
        assert scale == pytest.approx(table.scale[row])
        assert [trunk.map_side(s, 16) for s in resized.shape[:2]] == table.feat_hw[row].tolist()
    assert [trunk.map_side(side, 16) for side in feat.side] == feat.feat_side.tolist()


@pytest.mark.parametrize("mirrored", [False, True])
def test_from_files_to_training_inputs(tmp_path, mirrored):
    c, expected = (
        case("image", "loader"),
        case("image", "loader_flipped" if mirrored else "loader_plain"),
    )
    cfg = load_config(VOC_RECIPE, ["SCALES=[60, 100]"])
    rows = zip(c.xml_class, c.xml_boxes, c.xml_difficult, strict=True)
    objects = [
        (cfg.dataset.classes[k - 1], box, f"<difficult>{int(d)}</difficult>") for k, box, d in rows
    ]
    write(tmp_path / "VOC2007/Annotations/a.xml", voc_xml(*objects, size=(50, 37)))
    write(tmp_path / "VOC2007/JPEGImages/a.png", c.bgr[..., ::-1])
    write(tmp_path / "VOC2007/ImageSets/Main/train.txt", "a\n")
    imdb = PascalVOC("2007_train", tmp_path, tmp_path)

    entry = imdb.append_flipped_images(imdb.gt_roidb())[mirrored]
    close(entry["boxes"], expected.roidb_boxes, 0)
    assert (entry["flipped"], entry["width"], entry["height"]) == (mirrored, 50, 37)
    close(entry["gt_overlaps"], np.eye(21)[expected.gt_boxes[:, 4].astype(int)], 0)
    sample = imdb[0]
    inputs = training_inputs(sample, cfg, np.random.RandomState(0), mirrored)
    for name in ("data", "im_info", "gt_boxes"):
        close(inputs[name], getattr(expected, name))


@pytest.mark.parametrize("mode", ["end2end", "rcnn_ohem", "rcnn_plain"])
def test_metrics(mode):
    spec = recorded("metrics.json")[mode]
    cfg = EasyDict(TRAIN={key: spec[key] for key in ("END2END", "ENABLE_OHEM")})
    assert metric.get_rcnn_names(cfg) == (spec["preds"], spec["labels"])
    composite = mx.metric.CompositeEvalMetric()
    for name, expected in spec["metrics"].items():
        composite.add(getattr(metric, name)(*[cfg] * name.startswith("RCNN")))
        shown, value = composite.metrics[-1].get()
        assert shown == expected["name"] and math.isnan(value)
    for index in range(3):
        batch = {k: mx.nd.array(v) for k, v in vars(case("metrics", f"batch{index}")).items()}
        composite.update([batch.get(n) for n in spec["labels"]], [batch[n] for n in spec["preds"]])
        for member, expected in zip(composite.metrics, spec["metrics"].values(), strict=True):
            after = expected["after"][index]
            assert member.num_inst == after["num_inst"]
            close([member.get()[1], member.sum_metric], [after["value"], after["sum_metric"]])
    composite.reset()
    assert all(math.isnan(value) for _, value in composite.get_name_value())


@pytest.mark.parametrize("c", recorded("lr_scheduler.json"))
def test_scheduler(c):
    schedule = WarmupMultiFactorScheduler(
        c["step"], c["factor"], c["warmup"], c["warmup_lr"], c["warmup_step"]
    )
    schedule.base_lr = c["base_lr"]
    assert [schedule(update) for update in c["num_update"]] == pytest.approx(c["lr"])


def test_schedule_of_the_voc_recipe():
    c = recorded("lr_scheduler.json")[0]
    schedule = make_schedule(load_config(VOC_RECIPE).TRAIN, entries=33102, per_update=4)
    assert [schedule(update) for update in c["num_update"]] == pytest.approx(c["lr"])


@pytest.mark.parametrize("folded", [False, True])
def test_six_sgd_updates(folded):
    z = recorded("sgd")
    rates = {"rfcn_cls_weight": 1, "rfcn_cls_bias": 1, "conv_new_1_weight": 3, "conv_new_1_bias": 3}
    start = dict(zip(rates, z["start"].astype(np.float32), strict=True))
    scale = np.linspace(0.5, 3, 5, dtype=np.float32) if folded else 1
    live = {name: mx.nd.array(value * scale) for name, value in start.items()}
    group = ParamGroup(0.9, 0.0005, rates)
    sgd = Optimizer("sgd", live, {})
    if folded:
        exact = {name: mx.nd.array(value) for name, value in start.items()}
        sgd = FusedOptimizer("sgd", exact, {}, live, dict.fromkeys(rates, scale))
    for gradients, lr, after in zip(z["grads"], z["lr"], z["after"], strict=True):
        sgd.update(
            group, dict(zip(rates, map(mx.nd.array, gradients / scale), strict=True)), float(lr)
        )
        close(list(sgd.weights().values()), after)
        close([array.asnumpy() / scale for array in live.values()], after)


def test_folding_the_box_normalisation():
    z = recorded("checkpoint")
    cfg = load_config(VOC_RECIPE, {"TRAIN.BBOX_MEANS": z["means"], "TRAIN.BBOX_STDS": z["stds"]})
    weights = {f"arg:rfcn_bbox_{kind}": z[f"arg.rfcn_bbox_{kind}"] for kind in ("weight", "bias")}
    arrays = RFCN(cfg).checkpoint_arrays(weights)
    assert len(arrays) == 4
    for key, value in arrays.items():
        close(value, z[key.replace(":", ".")], 1e-6)

    cfg.TRAIN.BBOX_NORMALIZATION_PRECOMPUTED = False
    arrays = RFCN(cfg).checkpoint_arrays(weights)
    for key, value in weights.items():
        close(arrays[f"{key}_test"], value, 0)


@pytest.mark.parametrize("layout", ["", "_mxnet_0_9_5", "_mxnet_0_11_0"])
def test_checkpoint_layouts(tmp_path, layout):
    z = recorded("checkpoint")
    write(tmp_path / "old-0007.params", z[f"params_file{layout}"].tobytes())
    arg, aux = load_param(str(tmp_path / "old"), 7)
    assert len(arg) == 4
    for name, value in arg.items():
        close(value.asnumpy(), z[f"arg.{name}"], 0)
    close(aux["bn_conv1_moving_var"].asnumpy(), z["aux.bn_conv1_moving_var"], 0)
    arg, _ = load_param(str(tmp_path / "old"), 7, process=True)
    assert sorted(arg) == ["rfcn_bbox_bias", "rfcn_bbox_weight"]
    close(arg["rfcn_bbox_bias"].asnumpy(), z["arg.rfcn_bbox_bias_test"], 0)


def recorded_settings(name):
    settings = flatten(recorded("configs.json")[name])
    return {key: value for key, value in settings.items() if ".ALTERNATE." not in key}


def changed(cfg, name):
    ours = flatten(json.loads(json.dumps(cfg)))
    return {key for key, value in recorded_settings(name).items() if ours[key] != value}


def test_defaults_differ_only_where_the_original_could_not_run():
    cfg = config_from_settings({"symbol": "resnet_v1_101_rfcn"}, "test")
    unrunnable = {"TRAIN.END2END", "TRAIN.BATCH_IMAGES", "TEST.HAS_RPN", "TEST.test_epoch"}
    assert changed(cfg, "defaults") == unrunnable | {"symbol", "output_path", "TRAIN.model_prefix"}


@pytest.mark.parametrize("data", ["voc0712", "coco_trainval"])
def test_the_originals_yaml(shared, data):
    path = shared / LEGACY_YAML.replace("voc0712", data)
    assert changed(load_config(path), path.name) == set()


def test_settings_of_the_originals_demo():
    name = "rfcn_coco_demo.yaml"
    settings = recorded_settings(name) | {"symbol": "resnet_v1_101_rfcn"}
    assert changed(config_from_settings(settings, name), name) <= {"symbol"}


def test_our_voc_recipe_is_the_originals():
    name = f"{VOC_RECIPE.partition('/')[2]}.yaml"
    unread = {"MXNET_VERSION", "network.FIXED_PARAMS_SHARED", "TEST.PROPOSAL_MIN_SIZE"}
    assert changed(load_config(VOC_RECIPE), name) == unread | {"TEST.test_epoch"}
