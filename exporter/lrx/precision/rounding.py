"""Rounding weights to int8.

Without VNNI, ONNX Runtime adds two uint8×int8 products in 16 bits, which overflows for weights beyond ±64. So a layer
that computes in int8 keeps within that, and gives the same answers on every CPU.
"""

import numpy as np

from lrx.core.blas import product
from lrx.core.tensors import Array
from lrx.graph.layers import Layer
from lrx.passes.qdq_weights import Rounded

COMPUTE_LIMIT = 64
STORAGE_LIMIT = 127

_CLIPPINGS = (1.0, 0.9, 0.8, 0.7)  # of a channel's largest weight
_BLOCK = 128


def channel_scales(matrix: Array, limit: int, importance: Array | None = None) -> Array:
    """[outputs]: the step for each row of `matrix`. With each column's `importance`, outliers may be clipped."""
    widest = np.abs(matrix).max(axis=1).astype(np.float32) / limit
    widest = np.maximum(widest, 1e-6 * widest.max() or 1.0)
    if importance is None:
        return np.asarray(widest)
    steps = matrix.astype(np.float32) / widest[:, None]
    errors = []
    for share in _CLIPPINGS:
        miss = np.clip(np.rint(steps / share), -limit, limit)
        miss *= share
        miss -= steps
        errors.append(np.square(miss, out=miss) @ importance.astype(np.float32))
    return np.asarray(widest * np.array(_CLIPPINGS, np.float32)[np.argmin(errors, axis=0)])


def with_room_for_bias(scale: Array, layer: Layer, input_scale: float | None) -> Array:
    """The bias is an int32 in steps of both scales, so a channel with tiny weights needs coarser ones."""
    if input_scale is None or layer.bias is None:
        return scale
    return np.asarray(np.maximum(scale, np.abs(layer.bias) / (input_scale * 2**29)), np.float32)


def round_to_nearest(values: Array, limit: int, scale: Array | None = None) -> Rounded:
    """With one scale for each index of the first axis."""
    matrix = values.reshape(len(values), -1)
    scale = channel_scales(matrix, limit) if scale is None else scale
    steps = np.clip(np.rint(matrix / scale[:, None]), -limit, limit)
    return Rounded(steps.astype(np.int8).reshape(values.shape), scale)


def round_by_window(kernel: Array, limit: int, scale: Array) -> Rounded:
    """Round [outputs, inputs, *window] so that the errors within each window cancel. It needs no data.

    Neighbouring pixels are much alike, so the sum of a window's errors does most of the harm. The weights that were
    closest to being rounded the other way are flipped, as in SQuant (Guo et al. 2022).
    """
    wanted = kernel.reshape(*kernel.shape[:2], -1) / scale[:, None, None]
    steps = np.rint(wanted)
    flips = np.rint((wanted - steps).sum(axis=2, keepdims=True))
    if flips.any():
        ranks = (np.sign(flips) * (steps - wanted)).argsort(axis=2).argsort(axis=2)
        steps += np.sign(flips) * (ranks < np.abs(flips))
    return Rounded(steps.clip(-limit, limit).astype(np.int8).reshape(kernel.shape), scale)


def mean_output(layer: Layer, kernel: Array, input_means: Array) -> Array:
    """[outputs]: what `kernel` gives in place of the layer's own, without a bias, for these means of its channels."""
    groups = layer.attrs.get("group", 1)
    summed = kernel.reshape(*kernel.shape[:2], -1).sum(axis=2).reshape(groups, -1, kernel.shape[1])
    return np.asarray((summed @ input_means.reshape(groups, -1, 1)).ravel())


def round_with_compensation(matrix: Array, scale: Array, limit: int, root: Array) -> Array:
    """int8 [outputs, features]. Each column's rounding error is made up by the columns that are not yet rounded.

    `root` is the lower Cholesky factor of the inputs' covariance, and the columns are rounded from the last to the
    first. This is GPTQ (Frantar et al. 2023), in the form of Chee et al. (2023), which needs no inverse.
    It takes one small step for each column, which a CPU does sooner than a GPU.
    """
    wanted = np.ascontiguousarray((matrix / scale[:, None]).T, np.float32)  # [features, outputs], in steps
    feedback = (root / np.diag(root)).T.astype(np.float32)
    errors = np.empty_like(wanted)
    for stop in range(len(wanted), 0, -_BLOCK):
        start = max(stop - _BLOCK, 0)
        block = wanted[start:stop] + product(feedback[start:stop, stop:], errors[stop:])
        for column in range(stop - 1, start - 1, -1):
            aim = block[column - start] + feedback[column, column + 1 : stop] @ errors[column + 1 : stop]
            errors[column] = wanted[column] - np.rint(aim, out=aim).clip(-limit, limit)
    return np.asarray(np.rint(wanted - errors).T, np.int8)
