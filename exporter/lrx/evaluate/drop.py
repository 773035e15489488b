"""Measuring a drop, and how far the data can be trusted to say so.

Every measure is a function of sums over the inputs. Those sums are kept for a fixed number of groups of inputs, and
leaving out each group in turn gives the standard error (a grouped jackknife). So memory does not grow with the data.
"""

import math
from collections.abc import Callable

import numpy as np

from lrx.core.drop import Drop
from lrx.core.tasks import Task
from lrx.core.tensors import Array
from lrx.evaluate.scores import class_overlaps, log_probs, mean_iou

_GROUPS = 256
_Z = 1.96  # a 95% interval
_UNSEEN_CHANGES = 3  # by the rule of three, n inputs that show no change leave room for a rate of 3/n
FEWEST_INPUTS = 10  # below this, a standard error says nothing


def inputs_needed(allowed: float, task: Task) -> int:
    """The fewest inputs on which a search can tell a drop of `allowed` points from a much larger one."""
    if task in (Task.CLASSIFICATION, Task.BINARY):
        return max(math.ceil(100 * _UNSEEN_CHANGES / max(allowed, 0.1)), 4 * FEWEST_INPUTS)
    return 4 * FEWEST_INPUTS


class DropMeter:
    """Feed it batch after batch, then read `drop`. Without labels, the reference's predictions stand in for them."""

    def __init__(self, task: Task, labelled: bool) -> None:
        self._task = task
        self._labelled = labelled
        self._sums: Array | None = None  # [groups, model and reference, ...]
        self._inputs = 0
        self._moved = 0.0  # the sum of the total variation distances between the two models' probabilities

    def add(self, output: Array, reference: Array, labels: Array | None) -> None:
        if self._task is Task.REGRESSION and labels is None:
            return
        rows = self._per_input(output, reference, labels)
        if self._sums is None:
            self._sums = np.zeros((_GROUPS, *rows.shape[1:]))
        np.add.at(self._sums, (self._inputs + np.arange(len(rows))) % _GROUPS, rows)
        self._inputs += len(rows)

    @property
    def drop(self) -> Drop | None:
        if self._sums is None:
            return None
        measure, unit = self._measure()
        groups = self._sums[: self._inputs]
        total = groups.sum(axis=0)
        value = measure(total)
        if not math.isfinite(value):
            return None
        if len(groups) < FEWEST_INPUTS and self._sums[:, 0].tolist() != self._sums[:, 1].tolist():
            return Drop(value, -math.inf, math.inf, unit)
        left_out = [measure(total - group) for group in groups] if len(groups) > 1 else [value]
        variance = (len(groups) - 1) * float(np.var(left_out))
        # Changed predictions are rare events. A small sample may show none, though the probabilities have moved.
        unseen = min(_UNSEEN_CHANGES, self._moved) * 100 / self._inputs
        margin = math.sqrt(_Z**2 * variance + unseen**2)
        low = value - margin if self._labelled else max(value - margin, 0.0)
        return Drop(value, low, value + margin, unit)

    def _per_input(self, output: Array, reference: Array, labels: Array | None) -> Array:
        """[inputs, model and reference, ...]: the terms of the sums."""
        count = len(output)
        if self._task is Task.REGRESSION:
            assert labels is not None
            errors = [np.square(each.reshape(labels.shape) - labels).sum(axis=1) for each in (output, reference)]
            return np.stack(errors, axis=1)
        if self._task in (Task.SEGMENTATION, Task.MULTILABEL):
            both = [each > 0 if self._task is Task.MULTILABEL else each.argmax(axis=1) for each in (output, reference)]
            truth = both[1] if labels is None else labels
            return np.stack([class_overlaps(each, truth, self._task, output.shape[1]) for each in both], axis=1)
        ours, theirs = (np.exp(log_probs(each, self._task)) for each in (output, reference))
        self._moved += float(np.abs(ours - theirs).sum()) / 2
        truth = theirs.argmax(axis=1) if labels is None else labels
        right = [np.stack([each.argmax(axis=1) == truth, np.ones(count)], axis=1) for each in (ours, theirs)]
        return np.stack(right, axis=1)

    def _measure(self) -> tuple[Callable[[Array], float], str]:
        if self._task is Task.REGRESSION:
            return _rmse_rise, "% more RMSE"
        if self._task in (Task.SEGMENTATION, Task.MULTILABEL):
            return _iou_lost, "points of mIoU"
        return _top1_lost, "points of top-1" if self._labelled else "points of agreement"


def _rmse_rise(sums: Array) -> float:
    return 100 * (math.sqrt(sums[0] / sums[1]) - 1) if sums[1] > 0 else math.nan


def _iou_lost(sums: Array) -> float:
    return mean_iou(sums[1]) - mean_iou(sums[0])


def _top1_lost(sums: Array) -> float:
    return float(100 * (sums[1, 0] - sums[0, 0]) / sums[0, 1])
