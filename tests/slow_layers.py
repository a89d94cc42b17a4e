"""A few layers in float64 NumPy, written for clarity. A feature map is (C, H, W)."""

import numpy as np


def relu(x):
    return np.maximum(x, 0)


def conv(x, weights, name, dilation=1):
    """A convolution that keeps the size, with the arrays `arg:<name>.weight` and `.bias`."""
    kernel = weights[f"arg:{name}.weight"].astype(float)
    size = kernel.shape[2]
    margin = dilation * (size // 2)
    padded = np.pad(x, [(0, 0), (margin, margin), (margin, margin)])
    total = weights[f"arg:{name}.bias"][:, None, None]
    for row, column in np.ndindex(size, size):
        shifted = padded[:, row * dilation :, column * dilation :][:, : x.shape[1], : x.shape[2]]
        total = total + np.einsum("oi,ihw->ohw", kernel[:, :, row, column], shifted)
    return total


def pool(x, reduce, size, stride, margin=0):
    """Pool windows of a map that is padded with zeros. The last window may stick out."""
    padded = np.pad(x, [(0, 0), (margin, margin), (margin, margin)])
    height, width = (-(-side // stride) for side in x.shape[1:])
    pooled = np.zeros((len(x), height, width))
    for row, column in np.ndindex(height, width):
        window = padded[:, row * stride :, column * stride :][:, :size, :size]
        pooled[:, row, column] = reduce(window, axis=(1, 2))
    return pooled


def vgg16(x, weights):
    """Return the output of each convolution, by block."""
    blocks = []
    for block, depth in enumerate((2, 2, 3, 3, 3), 1):
        if block > 1:
            x = pool(x, np.max, 2, 2)
        blocks.append([])
        for layer in range(1, depth + 1):
            x = relu(conv(x, weights, f"backbone.conv{block}_{layer}"))
            blocks[-1].append(x)
    return blocks


def random_weights(shapes, seed):
    """Return kernels that keep the scale of their input. All other values lie in 0.1 to 0.5."""
    rng = np.random.RandomState(seed)
    weights = {}
    for key, shape in shapes.items():
        if len(shape) > 1:
            weights[key] = rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape).astype("f")
        else:
            weights[key] = rng.uniform(0.1, 0.5, shape).astype("f")
    return weights
