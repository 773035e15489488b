"""From raw pixels and table cells to the values that the model was trained on."""

from typing import Any

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.preprocessing import Preprocessing
from lrx.core.tensors import Array

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def require_pixel_scaling(preprocessing: Preprocessing, title: str) -> None:
    if not preprocessing.named:
        raise LrxError(
            f"{title}: holds raw pixels, and the model does not say how they were scaled in training. "
            "Add --normalize imagenet, unit (÷255) or none, or give --mean and --std."
        )


def scaled_pixels(pixels: Array, axis: int, preprocessing: Preprocessing, dtype: np.dtype[Any]) -> Array:
    """(pixels / 255 − mean) / std along the channel `axis`: a new C-ordered array, float32 or a wider `dtype`."""
    imagenet = preprocessing.normalize == "imagenet"
    mean = IMAGENET_MEAN if imagenet else preprocessing.mean
    std = IMAGENET_STD if imagenet else preprocessing.std
    means, stds = _per(mean or (0,), std or (1,), pixels.shape[axis], "channel")
    divisor = 1 if preprocessing.normalize == "none" else 255
    values = pixels.astype(np.promote_types(dtype, np.float32), order="C")
    shape = (-1, *[1] * (pixels.ndim - 1 - axis % pixels.ndim))
    values *= (1 / (divisor * stds)).astype(values.dtype).reshape(shape)
    values -= (means / stds).astype(values.dtype).reshape(shape)
    return values


def scaled_columns(cells: Array, preprocessing: Preprocessing, title: str) -> Array:
    """(cells − mean) / std for [N, columns], in float64 because a column's mean can dwarf its spread."""
    if preprocessing.mean is None and preprocessing.normalize != "none":
        raise LrxError(
            f"{title}: is a table, and the model does not say how its columns were scaled in training. "
            "Export with --standardize TRAIN.csv --target COLUMN, give --mean and --std, or add --normalize none."
        )
    means, stds = _per(preprocessing.mean or (0,), preprocessing.std or (1,), cells.shape[1], "column")
    return (cells - means) / stds


def _per(mean: tuple[float, ...], std: tuple[float, ...], count: int, unit: str) -> tuple[Array, Array]:
    for values in (mean, std):
        if len(values) not in (1, count):
            raise LrxError(
                f"The normalisation has {len(values)} values, but the data has {count} {unit}{'s' * (count != 1)}. "
                f"Give --mean and --std one value for each {unit}, or one for all."
            )
    return np.array(mean, np.float64), np.array(std, np.float64)
