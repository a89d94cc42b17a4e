"""What the host spends on the full-size recipes' updates, on the null runtime."""

import json

import mxnet as mx
import pytest

from tests.gpu import null_cuda
from tests.helpers import VOC_RECIPE, sets

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("null_runtime")]


def measured(recipe, *flags, **machine):
    result = null_cuda.run("tests.gpu.measure", recipe, *flags, **machine)
    assert result.status == 0, result.err
    figures = json.loads(result.out.splitlines()[-1])
    print(recipe, figures)
    return figures


@pytest.fixture
def voc(shared):
    return sets(dataset__dataset_path=shared / "VOCdevkit", dataset__image_set="2007_subtrain")


def test_rfcn_takes_the_main_thread_15_ms_an_image(voc):
    figures = measured(VOC_RECIPE, *voc, "--warmup=100", "--updates=100")
    assert figures["main_ms_an_image"] <= 15


def test_yolov3_takes_it_3_ms_and_copies_nothing_back(voc):
    figures = measured("yolov3/darknet53_voc_416", *voc, "--warmup=2", "--updates=10", "--preload")
    assert figures["main_ms_an_image"] <= 3
    assert figures["bytes_to_host"] == 0


def test_three_cards_work_at_once(generated):
    flags = sets(dataset__dataset_path=generated / "pixellink", dataset__image_set="train")
    flags += ["--updates=6", "--preload"]
    one, three = (
        measured("pixellink/vgg16_4s_ic15", *flags, cards=cards, kernel_us=5000) for cards in (1, 3)
    )
    assert one["seconds"] / three["seconds"] >= 2.6
    assert three["bytes_to_host"] == 0


def test_pointgnn_walks_no_rows_one_by_one(shared):
    flags = sets(dataset__dataset_path=shared / "kitti", dataset__image_set="subtrain")
    figures = measured("pointgnn/car_auto_T3", *flags, "--warmup=10", "--updates=10")
    assert figures["serial_rows"] == figures["bytes_to_host"] == 0


def test_the_null_runtime_counts_such_rows():
    table = mx.nd.zeros((3, 4), mx.gpu())
    table.attach_grad()
    before = null_cuda.counters().serial_rows
    with mx.autograd.record():
        rows = table.take(mx.nd.zeros(7, mx.gpu()))
    rows.backward()
    mx.nd.waitall()
    assert null_cuda.counters().serial_rows == before + 7
