"""From raw pixels and table cells to the values that the model was trained on."""

from typing import Any

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.preprocessing import Preprocessing
from lrx.core.tensors import Array


def require_pixel_scaling(preprocessing: Preprocessing, title: str) -> None:
    if not preprocessing.named:
        raise LrxError(
            f"{title}: holds raw pixels, and the model does not say how they were scaled in training. "
            "Add --normalize imagenet, unit (÷255) or none, or give --mean and --std."
        )


def pixel_scaling(preprocessing: Preprocessing, channels: int) -> tuple[Array, Array]:
    """The factors and offsets for which pixels × factors − offsets is (pixels / 255 − mean) / std."""
    record = preprocessing.in_numbers()
    means, stds = _per(record.mean or (0,), record.std or (1,), channels, "channel")
    divisor = 1 if record.normalize == "none" else 255
    return 1 / (divisor * stds), means / stds


def scaled_pixels(pixels: Array, axis: int, preprocessing: Preprocessing, dtype: np.dtype[Any]) -> Array:
    """(pixels / 255 − mean) / std along the channel `axis`: a new C-ordered array, float32 or a wider `dtype`."""
    factors, offsets = pixel_scaling(preprocessing, pixels.shape[axis])
    values = pixels.astype(np.promote_types(dtype, np.float32), order="C")
    shape = (-1, *[1] * (pixels.ndim - 1 - axis % pixels.ndim))
    values *= factors.astype(values.dtype).reshape(shape)
    values -= offsets.astype(values.dtype).reshape(shape)
    return values


def column_scaling(preprocessing: Preprocessing, columns: int, title: str) -> tuple[Array, Array]:
    """The means and standard deviations of a table's columns: one for each, or one for all."""
    if preprocessing.mean is None and preprocessing.normalize != "none":
        raise LrxError(
            f"{title}: is a table, and the model does not say how its columns were scaled in training. "
            "Export with --standardize TRAIN.csv --target COLUMN, give --mean and --std, or add --normalize none."
        )
    return _per(preprocessing.mean or (0,), preprocessing.std or (1,), columns, "column")


def scaled_columns(cells: Array, preprocessing: Preprocessing, title: str) -> Array:
    """(cells − mean) / std for [N, columns], in float64 because a column's mean can dwarf its spread."""
    means, stds = column_scaling(preprocessing, cells.shape[1], title)
    return (cells - means) / stds


def _per(mean: tuple[float, ...], std: tuple[float, ...], count: int, unit: str) -> tuple[Array, Array]:
    for values in (mean, std):
        if len(values) not in (1, count):
            raise LrxError(
                f"The normalisation has {len(values)} values, but the data has {count} {unit}{'s' * (count != 1)}. "
                f"Give --mean and --std one value for each {unit}, or one for all."
            )
    return np.array(mean, np.float64), np.array(std, np.float64)
