"""What segmentation and multilabel classification share."""

from abc import abstractmethod

import numpy as np

from lrx.core.tensors import Array
from lrx.metrics.classes import mean_iou
from lrx.metrics.sums import RunningSums
from lrx.tasks.base import Metrics
from lrx.tasks.categorical import Categorical


class JudgedByIou(Categorical):
    """A task that makes many choices for each input. Most are easy, so mIoU shows damage that top-1 would hide."""

    @abstractmethod
    def predicted(self, output: Array) -> Array:
        """The predictions, in the form of the labels."""

    @abstractmethod
    def overlaps(self, output: Array, labels: Array) -> Array:
        """[inputs, 2, classes]: the sizes of the intersection and the union of each class's predictions and labels."""

    def add_labelled(self, sums: RunningSums, output: Array, labels: Array) -> None:
        super().add_labelled(sums, output, labels)
        sums.add_by_class("overlaps", self.overlaps(output, labels).sum(axis=0))

    def accuracy(self, sums: RunningSums) -> Metrics:
        overlaps = sums.by_class.get("overlaps")
        return super().accuracy(sums) | {"miou": None if overlaps is None else mean_iou(overlaps)}

    def drop_terms(self, output: Array, reference: Array, labels: Array | None) -> Array:
        truth = self.predicted(reference) if labels is None else labels
        return np.stack([self.overlaps(each, truth) for each in (output, reference)], axis=1)

    def drop(self, sums: Array) -> float:
        return mean_iou(sums[1]) - mean_iou(sums[0])

    def drop_unit(self, labelled: bool) -> str:
        return "points of mIoU"

    def wrecking_drop(self, labelled: bool) -> float:
        return 25
