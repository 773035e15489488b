"""Accuracy against labels and closeness to a reference. Results, tables and JSON show whatever fields these have."""

from dataclasses import dataclass

import numpy as np

from lrx.core.tasks import Task
from lrx.core.tensors import Array
from lrx.metrics.errors import errors_and_values
from lrx.metrics.sums import RunningSums
from lrx.tasks import definition_of


@dataclass(frozen=True)
class Accuracy:
    """Percentages, and the mean negative log-likelihood in nats. A metric is None if the task or the data lacks it."""

    top1: float | None = None
    top5: float | None = None
    nll: float | None = None
    rmse: float | None = None
    miou: float | None = None  # the mean, over classes or labels, of intersection over union
    map: float | None = None  # COCO's mean average precision, over the IoUs from 0.5 to 0.95
    map50: float | None = None  # at an IoU of 0.5
    class_iou: tuple[float | None, ...] | None = None  # for segmentation; None for a class that nothing shows


@dataclass(frozen=True)
class Closeness:
    agreement: float | None = None  # percent of predictions that are the reference's
    kl: float | None = None  # mean KL(reference ‖ model), in nats
    entities: float | None = None  # percent of the tokens that the reference tags as entities that keep their tag
    cosine: float | None = None  # the mean, between an embedding and the reference's
    neighbours: float | None = None  # percent of each input's 10 nearest that are the reference's
    boxes_kept: float | None = None  # percent of the reference's confident boxes that the model shows too
    box_iou: float | None = None  # the mean, over matched boxes
    max_error: float | None = None  # over all outputs
    relative_error: float | None = None  # ‖model − reference‖ / ‖reference‖


class Tally:
    """Add batch after batch, then read `accuracy` and `closeness`."""

    def __init__(self, task: Task | None) -> None:
        self._definition = definition_of(task)
        self._sums = RunningSums()
        self._errors = RunningSums()
        self._max_error: float | None = None

    def score(self, output: Array, labels: Array) -> None:
        """Score a head's output against labels."""
        self._definition.add_labelled(self._sums, output, labels)

    def compare(self, output: Array, reference: Array) -> None:
        """Compare a head's output with the reference's, by the task's metrics."""
        self._definition.add_compared(self._sums, output, reference)

    def differ(self, output: Array, reference: Array) -> None:
        """Compare any output with the reference's, number by number."""
        if not reference.size:  # such as a detector's matched boxes, if there are none
            return
        error, exact = errors_and_values(output, reference)
        self._errors.add("error", np.square(error))
        self._errors.add("size", np.square(exact))
        self._max_error = float(np.max([self._max_error or 0.0, np.abs(error).max(initial=0)]))

    @property
    def accuracy(self) -> Accuracy:
        return Accuracy(**self._definition.accuracy(self._sums), class_iou=self._definition.class_iou(self._sums))

    @property
    def closeness(self) -> Closeness:
        relative = None
        if self._errors.mean("error") is not None:
            relative = (self._errors.totals["error"] / (self._errors.totals["size"] or 1.0)) ** 0.5
        return Closeness(**self._definition.closeness(self._sums), max_error=self._max_error, relative_error=relative)
