"""Recognising float arrays that were plainly never scaled. lrx feeds floats unchanged, so these must be refused."""

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.preprocessing import Preprocessing
from lrx.core.tensors import Array
from lrx.data.preprocessing.scaling import scaled_columns, scaled_pixels

_FAR_ABOVE_WHITE = 8  # times what a white pixel is scaled to
_PLAINLY_WORSE = 20  # times the misfit
_FEED_UNCHANGED = "If they are meant to be fed as they are, add --normalize none."


def refuse_unscaled_pixels(values: Array, axis: int, preprocessing: Preprocessing, title: str) -> None:
    """Refuse pixels of 0 to 255, or of 0 to 1, that the stored scaling cannot have given. `axis` holds the channels."""
    if not 0 <= values.min() < values.max():
        return
    black, white = (
        scaled_pixels(np.full(values.shape, level, np.uint8), axis, preprocessing, np.dtype(np.float64))
        for level in (0, 255)
    )
    exact = values.astype(np.float64)
    tolerance = 0.001 + 255 * float(np.finfo(values.dtype).eps)
    if _are_grey_levels(255 * (exact - black) / (white - black), tolerance):
        return
    far_above = exact.max() > _FAR_ABOVE_WHITE * max(white.max(), 1)
    if far_above or _are_grey_levels(exact, tolerance) or _are_grey_levels(255 * exact, tolerance):
        raise LrxError(
            f"{title}: holds floats from {exact.min():.4g} to {exact.max():.4g}, which look like unscaled pixels. "
            f"Floats are never scaled, and the model expects {black.min():.4g} to {white.max():.4g}. "
            f"Give uint8 pixels, or scale the floats yourself. {_FEED_UNCHANGED}"
        )


def refuse_unscaled_columns(values: Array, preprocessing: Preprocessing, title: str) -> None:
    """Refuse rows [N, columns] that fit the stored means and deviations much better than they fit 0 and 1."""
    as_given = _misfit(values.astype(np.float64))
    once_scaled = _misfit(scaled_columns(values, preprocessing, title))
    noise = 2 / len(values) ** 0.5
    fits_once_scaled = once_scaled < 0.5 + noise and as_given > 2 * once_scaled + noise
    if fits_once_scaled or as_given > _PLAINLY_WORSE * once_scaled + noise:
        raise LrxError(
            f"{title}: holds floats that look like unscaled columns. Floats in arrays are never scaled, and the model "
            f"expects standardised ones. Give a table such as a CSV file, or scale them yourself. {_FEED_UNCHANGED}"
        )


def _are_grey_levels(values: Array, tolerance: float) -> bool:
    """Whether all are whole numbers from 0 to 255."""
    return bool((np.abs(values - values.round().clip(0, 255)) <= tolerance).all())


def _misfit(rows: Array) -> float:
    """How far the columns are from a mean of 0 and a standard deviation of 1."""
    return float(np.mean(np.abs(rows.mean(axis=0)) + np.abs(rows.std(axis=0) - 1)))
