import pytest

from tools import bench

SMALL = [
    "symbol=resnet_v1_18_rfcn",
    "SCALES=[64, 96]",
    "network={WIDTH: 4, RPN_CHANNELS: 8, HEAD_CHANNELS: 8}",
]


@pytest.mark.parametrize("name", bench.BENCHES)
def test_each_benchmark_runs(name):
    figures = bench.BENCHES[name](1, [*SMALL, "TRAIN.RPN_POST_NMS_TOP_N=16"])
    assert {"speed-up", "peak GB"} & figures.keys() and min(figures.values()) > 0
