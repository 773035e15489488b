"""Small copies of the most and the least certain images, for the report."""

from dataclasses import dataclass

import numpy as np

from lrx.core.tensors import Array
from lrx.data.batch import Batch
from lrx.data.dataset import Dataset

_SHOWN = 8  # inputs kept from each end of the uncertainty's range
_SHORT_SIDE = 96  # pixels, at least


@dataclass(frozen=True, eq=False)
class Example:
    index: int
    uncertainty: float
    picture: Array  # [height, width, channels], as it was fed


def make_thumbnails(batch: Batch, data: Dataset) -> Array:
    (images,) = batch.inputs.values()
    images = images if data.channels_last else np.moveaxis(images, 1, -1)
    step = max(min(images.shape[1:3]) // _SHORT_SIDE, 1)
    return images[:, ::step, ::step].astype(np.float16)


def extremes(kept: list[Example], first: int, thumbnails: Array, uncertainty: Array) -> list[Example]:
    """The extremes among `kept` and the inputs numbered from `first`, the most certain first."""
    fresh = [Example(first + row, float(value), thumbnails[row].copy()) for row, value in enumerate(uncertainty)]
    ranked = sorted(kept + fresh, key=lambda example: example.uncertainty)
    return ranked if len(ranked) <= 2 * _SHOWN else ranked[:_SHOWN] + ranked[-_SHOWN:]
