"""A stock `Module.fit` on our symbol, metrics and iterator."""

import mxnet as mx
import numpy as np

from mxrepro.config import load_config
from mxrepro.core import metric
from mxrepro.models.rfcn.anchor_loader import AnchorLoader


def test_a_stock_module_learns_on_images_of_changing_shapes(recipe):
    changes = {"SCALES": [[96, 160], [128, 200]], "network.FIXED_PARAMS": ["conv1", "gamma"]}
    cfg = load_config(recipe, changes)
    data = AnchorLoader(cfg)
    assert len({batch.data[0].shape for batch in data}) > 1
    data.reset()
    module = mx.mod.Module(
        data.symbol, data.data_names, data.label_names, fixed_param_names=data.fixed_param_names
    )
    losses = {}

    def note_loss(progress):
        losses[progress.epoch, progress.nbatch] = dict(progress.eval_metric.get_name_value())

    module.fit(
        data,
        eval_metric=[metric.RPNLogLossMetric(), metric.RCNNLogLossMetric(cfg)],
        optimizer="adam",
        optimizer_params={"learning_rate": 0.002},
        arg_params=data.arg_params,
        aux_params=data.aux_params,
        num_epoch=2,
        batch_end_callback=note_loss,
    )
    assert len(data) == 12 and len(losses) == 24  # Six images and their mirror images, twice.
    for name, first in losses[0, 0].items():
        assert losses[1, 11][name] < 0.9 * first, name
    trained, _ = module.get_params()
    for name, is_fixed in {"conv1_weight": True, "res4a_branch2a_weight": False}.items():
        assert np.array_equal(trained[name].asnumpy(), data.arg_params[name].asnumpy()) == is_fixed
