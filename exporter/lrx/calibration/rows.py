"""Activations as the rows of a regression: one row for each position of a layer's output."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lrx.core.tensors import Array
from lrx.graph.layers import Layer


def positions(layer: Layer, output: Array) -> int:
    """How many rows a batch holds."""
    return output.size // layer.shape[0]


def output_rows(layer: Layer, output: Array, chosen: Array) -> Array:
    """[chosen, channels], from a tensor shaped like the layer's output."""
    if layer.linear:
        return output.reshape(-1, output.shape[-1])[chosen]
    item, place = np.divmod(chosen, math.prod(output.shape[2:]))
    return output.reshape(*output.shape[:2], -1)[item, :, place]


def input_rows(layer: Layer, x: Array, output_shape: tuple[int, ...], chosen: Array) -> Array:
    """What the layer multiplies at the chosen positions, with columns in the order of `svd.as_matrix`."""
    if layer.linear:
        return output_rows(layer, x.T if layer.attrs.get("transA") else x, chosen)
    window = layer.shape[2:]
    axes = len(window)
    strides, dilations = (layer.attrs.get(key, [1] * axes) for key in ("strides", "dilations"))
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(window, dilations, strict=True)]
    needed = [(out - 1) * stride + span for out, stride, span in zip(output_shape[2:], strides, spans, strict=True)]
    last = np.moveaxis(x, 1, -1)
    padding = _padding(layer, x.shape[2:], needed)
    if any(map(any, padding)):
        last = np.pad(last, [(0, 0), *padding, (0, 0)])
    views = sliding_window_view(last, spans, axis=tuple(range(1, axes + 1)))
    views = views[:, *(slice(None, None, s) for s in strides), :, *(slice(None, None, d) for d in dilations)]
    views = views.transpose(*range(axes + 1), *range(2 * axes + 1, axes, -1))  # [N, *out, *reversed window, C]
    return np.asarray(views[np.unravel_index(chosen, (len(x), *output_shape[2:]))]).reshape(len(chosen), -1)


def _padding(layer: Layer, sizes: tuple[int, ...], needed: list[int]) -> list[tuple[int, int]]:
    mode = layer.attrs.get("auto_pad", b"NOTSET")
    axes = len(sizes)
    if mode.startswith(b"SAME"):
        totals = [max(need - size, 0) for need, size in zip(needed, sizes, strict=True)]
        halves = [(total // 2, total - total // 2) for total in totals]
        return halves if mode == b"SAME_UPPER" else [(after, before) for before, after in halves]
    pads = layer.attrs.get("pads", [0] * 2 * axes)
    return list(zip(pads[:axes], pads[axes:], strict=True))


def kernel_as_matrix(kernel: Array) -> Array:
    """[outputs, features], from [outputs, inputs, *window], with the columns in the order of `input_rows`."""
    return kernel.transpose(0, *range(kernel.ndim - 1, 0, -1)).reshape(len(kernel), -1)


def matrix_as_kernel(matrix: Array, shape: tuple[int, ...]) -> Array:
    """The reverse, for a kernel of this shape."""
    return matrix.reshape(shape[0], *shape[:0:-1]).transpose(0, *range(len(shape) - 1, 0, -1))
