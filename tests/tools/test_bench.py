import pytest

import bench
from benchmarks.timing import Options
from mxrepro.utils import processor

RFCN = [
    "symbol=resnet_v1_18_rfcn",
    "SCALES=[64, 96]",
    "network={WIDTH: 4, RPN_CHANNELS: 8, HEAD_CHANNELS: 8}",
    "TRAIN.RPN_POST_NMS_TOP_N=16",
]
YOLO = ["TRAIN={SIZES: 64, BATCH_IMAGES: 2}", "TEST.SIZE=64"]
# The others take R-FCN's settings, if only for the reference job.
SMALL = {"yolov3-test": YOLO, "yolov3-train": YOLO, "pixellink-test": ["network.WIDTH=2"]}
SMALL["saliency-test"] = ["network.WIDTH=2", "SIZE=32", "network.CHANNELS=[9, 9, 9, 9, 9, 9]"]
SMALL |= dict.fromkeys(
    ("deformable-test", "deformable-train"), (*RFCN, "symbol=resnet_v1_18_rfcn_dcn")
)
SMALL |= {"bf16-yolov3-quick": YOLO, "bf16-pixellink-quick": ["TRAIN.SIZE=64"]}
SMALL["bf16-saliency-quick"] = SMALL["saliency-test"]
SMALL |= dict.fromkeys(("fpn-train", "fpn-test"), (*RFCN, "symbol=resnet_v1_18_fpn_rcnn"))
SMALL["runtimes"] = ["network.WIDTH=2"]
LONG = ["workers", "exports", "runtimes", "yolov3-test", "yolov3-train", "pointgnn"]
LONG += [name for name in bench.BFLOAT16 if name != "bf16-test"]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name in LONG))
        for name in bench.BENCHES
        # One needs its peer and one takes minutes. The full-size ones repeat the quick ones' code.
        if name not in ("saliency", "commands") and not name.endswith("-full")
    ],
)
def test_each_benchmark_runs(name, request):
    if name == "bf16-gradients" and not processor.runs_bfloat16():
        pytest.skip("needs AVX-512")
    data = request.getfixturevalue("shared") if name in bench.NEED_DATA else None
    figures = bench.BENCHES[name](Options(1, SMALL.get(name, RFCN), data))
    headlines = {
        "speed-up",
        "stage 1, speed-up",
        "peak GB",
        "int8 ratio",
        "MLMSNet in OpenCV, s",
        "random, batch, bfloat16",
    }
    assert headlines & figures.keys() and min(figures.values()) > 0


@pytest.mark.parametrize("name", bench.BFLOAT16)
def test_bfloat16_is_not_timed_on_a_processor_that_would_run_float32(name, monkeypatch, tmp_path):
    monkeypatch.setattr(processor, "flags", lambda: frozenset({"avx2"}))
    monkeypatch.setattr("sys.argv", ["bench.py", "--only", name, "--data", str(tmp_path)])
    with pytest.raises(SystemExit, match="not run: it needs a processor with AVX-512"):
        bench.main()
