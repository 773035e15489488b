"""Measuring a drop, and how far the data can be trusted to say so.

Every measure is a function of sums over the inputs. Those sums are kept for a fixed number of groups of inputs, and
leaving out each group in turn gives the standard error (a grouped jackknife). So memory does not grow with the data.
"""

import math

import numpy as np

from lrx.core.drop import FEWEST_INPUTS, UNSEEN_CHANGES, Drop
from lrx.core.tasks import Task
from lrx.core.tensors import Array
from lrx.tasks import definition_of

_GROUPS = 256
_Z = 1.96  # a 95% interval


class DropMeter:
    """Add batch after batch, then read `drop`. Without labels, the reference's predictions stand in for them."""

    def __init__(self, task: Task, labelled: bool) -> None:
        self._definition = definition_of(task)
        self._labelled = labelled
        self._sums: Array | None = None  # [groups, model and reference, ...]
        self._inputs = 0
        self._expected_changes = 0.0

    def add(self, output: Array, reference: Array, labels: Array | None) -> None:
        rows = self._definition.drop_terms(output, reference, labels)
        if rows is None:
            return
        self._expected_changes += self._definition.expected_changes(output, reference)
        if self._sums is None:
            self._sums = np.zeros((_GROUPS, *rows.shape[1:]))
        np.add.at(self._sums, (self._inputs + np.arange(len(rows))) % _GROUPS, rows)
        self._inputs += len(rows)

    @property
    def drop(self) -> Drop | None:
        if self._sums is None:
            return None
        measure = self._definition.drop
        unit = self._definition.drop_unit(self._labelled)
        groups = self._sums[: self._inputs]
        total = groups.sum(axis=0)
        value = measure(total)
        if not math.isfinite(value):
            return None
        if len(groups) < FEWEST_INPUTS and self._sums[:, 0].tolist() != self._sums[:, 1].tolist():
            return Drop(value, -math.inf, math.inf, unit)
        left_out = [measure(total - group) for group in groups] if len(groups) > 1 else [value]
        variance = (len(groups) - 1) * float(np.var(left_out))
        if math.isnan(variance):  # all that was measured lies in one group
            return Drop(value, -math.inf, math.inf, unit)
        # Changed predictions are rare events. A small sample may show none, though the probabilities have moved.
        unseen = min(UNSEEN_CHANGES, self._expected_changes) * 100 / self._inputs
        margin = math.sqrt(_Z**2 * variance + unseen**2)
        low = value - margin if self._labelled else max(value - margin, 0.0)
        return Drop(value, low, value + margin, unit)
