"""Matching a mask with logits that have one pixel for several of its own, as SegFormer's have one for 4×4."""

import math
from collections.abc import Iterator

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.outputs import Shape
from lrx.core.tensors import Array

_STRIDES = (2, 4, 8, 16, 32)
_BAND_VALUES = 1 << 20


def enlarged_bands(logits: Array, mask: Array) -> Iterator[tuple[Array, Array]]:
    """Bands of rows of a mask, each after the logits [classes, ...] for its pixels, since the whole can be huge.

    Coarse logits are enlarged as torch's `interpolate` does it: linearly, with align_corners=False.
    """
    if logits.shape[1:] == mask.shape:
        yield logits, mask
        return
    _require_stride(logits.shape[1:], mask.shape)
    for axis in range(2, logits.ndim):
        logits = _interpolated(logits, axis, _centres(mask.shape[axis - 1], logits.shape[axis]))
    centres = _centres(len(mask), logits.shape[1])
    rows = math.ceil(_BAND_VALUES / logits[:, 0].size)
    for first in range(0, len(mask), rows):
        yield _interpolated(logits, 1, centres[first : first + rows]), mask[first : first + rows]


def thinned_masks(masks: Array, shape: Shape) -> Array:
    """Masks [N, ...] with only the pixel at the centre of each of a coarse output's."""
    if masks.shape[1:] == shape:
        return masks
    _require_stride(shape, masks.shape[1:])
    for axis, size in enumerate(shape, 1):
        masks = masks.take(_centres(size, masks.shape[axis]).astype(np.int64), axis)
    return masks


def _centres(count: int, length: int) -> Array:
    """The middles of `count` equal parts of a length."""
    return (np.arange(count) + 0.5) * length / count


def _interpolated(values: Array, axis: int, centres: Array) -> Array:
    last = values.shape[axis] - 1
    weights, below = np.modf((centres - 0.5).clip(0, last))
    before = values.take(below.astype(np.int64), axis)
    after = values.take(np.minimum(below + 1, last).astype(np.int64), axis)
    weights = weights.astype(values.dtype).reshape(-1, *[1] * (values.ndim - 1 - axis))
    return (1 - weights) * before + weights * after


def _require_stride(coarse: Shape, fine: Shape) -> None:
    """An output of another size may be a crop, as that of a U-Net without padding is, and stretching would shift it."""
    if all(coarse != tuple(math.ceil(size / stride) for size in fine) for stride in _STRIDES):
        masks, answers = ("×".join(map(str, shape)) for shape in (fine, coarse))
        raise LrxError(
            f"The masks have {masks} pixels, but the model's output has {answers}, which is neither that nor 2, 4, 8, "
            "16 or 32 times smaller. Export a model that resizes its output to its input's size, or give masks of the "
            "output's size in an .npz."
        )
