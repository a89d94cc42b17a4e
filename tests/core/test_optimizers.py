import mxnet as mx
import numpy as np
import pytest

from mxrepro.core.optimizers import FusedOptimizer, Optimizer, ParamGroup

GROUP = ParamGroup(0.9, 0.1, {"weight": 2.0, "bias": 1.0})


def textbook(method, weight, gradients, lr, decay):
    """Kingma and Ba's Adam, Loshchilov and Hutter's AdamW, and SGD, in float64."""
    mean = square = 0
    for count, gradient in enumerate(gradients, 1):
        if method == "adamw":
            weight = weight * (1 - lr * decay)
        else:
            gradient = gradient + decay * weight
        if method == "sgd":
            mean = 0.9 * mean - lr * gradient
            weight = weight + mean
        else:
            mean = 0.9 * mean + 0.1 * gradient
            square = 0.999 * square + 0.001 * gradient**2
            weight = weight - lr * mean / (1 - 0.9**count) / np.sqrt(square / (1 - 0.999**count))
    return weight


def on_device(arrays):
    return {name: mx.nd.array(value) for name, value in arrays.items()}


def make(fused, method, weights, state):
    if fused:
        return FusedOptimizer(method, on_device(weights), state, {}, {})
    return Optimizer(method, on_device(weights), state)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("method", ["sgd", "adam", "adamw"])
def test_updates_follow_the_papers_across_a_resume(method, fused):
    rng = np.random.RandomState(0)
    start = {"weight": rng.randn(5, 7, 3, 3), "bias": rng.randn(5)}
    steps = [{name: rng.randn(*value.shape) for name, value in start.items()} for _ in range(6)]
    optimizer = make(fused, method, start, {})
    for gradients in steps:
        optimizer.update(GROUP, on_device(gradients), 0.01)
        optimizer = make(fused, method, optimizer.weights(), optimizer.state())
    for name, lr, decay in (("weight", 0.02, 0.1), ("bias", 0.01, 0)):
        expected = textbook(method, start[name], [step[name] for step in steps], lr, decay)
        np.testing.assert_allclose(optimizer.weights()[name], expected, 0, 1e-5)


def test_a_bfloat16_copy_is_rounded_as_onednn_rounds_and_small_updates_add_up():
    rng = np.random.RandomState(0)
    ties = np.float32([1 + 2**-8, 1 + 3 * 2**-8, -1 - 2**-8])
    start = np.vstack([np.resize(ties, 99), rng.randn(99).astype("f")])
    scales = np.float32([1, 0.3])

    def lowered(array):
        return mx.nd.amp_cast(mx.nd.array(array), "bfloat16")

    def raised(array):
        return mx.nd.amp_cast(array, "float32").asnumpy()

    copy = lowered(np.zeros_like(start))
    sgd = FusedOptimizer("sgd", on_device({"w": start}), {}, {"w": copy}, {"w": scales})
    group, gradient = ParamGroup(0, 0, {"w": 1}), {"w": lowered(np.ones_like(start))}
    sgd.update(group, gradient, 0)
    assert np.array_equal(raised(copy), raised(lowered(start * scales[:, None])))
    assert raised(copy)[0, :3].tolist() == [1, 1 + 2**-6, -1]
    for _ in range(100):  # Each is far below bfloat16's step of 1/128.
        sgd.update(group, gradient, 1e-4)
    np.testing.assert_allclose(sgd.weights()["w"], start - 0.01 * scales[:, None], 0, 2e-5)
