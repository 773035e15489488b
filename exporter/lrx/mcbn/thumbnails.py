"""Small copies of the most and the least certain images, and of the strangest, for the report."""

from dataclasses import dataclass

import numpy as np

from lrx.core.tensors import Array
from lrx.data.batch import Batch
from lrx.data.dataset import Dataset

_SHOWN = 8  # inputs kept from each end of a score's range
_SHORT_SIDE = 96  # pixels, at least


@dataclass(frozen=True, eq=False)
class Example:
    index: int
    uncertainty: float  # or its novelty
    picture: Array  # [height, width, channels], as it was fed


def make_thumbnails(batch: Batch, data: Dataset) -> Array:
    (images,) = batch.inputs.values()
    images = images if data.channels_last else np.moveaxis(images, 1, -1)
    step = max(min(images.shape[1:3]) // _SHORT_SIDE, 1)
    return images[:, ::step, ::step].astype(np.float16)


class Extremes:
    """The inputs at both ends of one score's range."""

    def __init__(self) -> None:
        self.both_ends: list[Example] = []  # the lowest first

    def add(self, first: int, thumbnails: Array, scores: Array) -> None:
        """Consider the inputs that are numbered from `first`."""
        fresh = [Example(first + row, float(value), thumbnails[row].copy()) for row, value in enumerate(scores)]
        ranked = sorted(self.both_ends + fresh, key=lambda example: example.uncertainty)
        self.both_ends = ranked if len(ranked) <= 2 * _SHOWN else ranked[:_SHOWN] + ranked[-_SHOWN:]

    @property
    def highest(self) -> tuple[Example, ...]:
        return tuple(self.both_ends[::-1][:_SHOWN])
