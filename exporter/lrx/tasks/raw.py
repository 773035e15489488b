"""Outputs with no known meaning. The drop is the relative error of the worst one, in percent."""

import math

import numpy as np

from lrx.core.tensors import Array
from lrx.metrics.errors import errors_and_values
from lrx.tasks.base import TaskDefinition


class Raw(TaskDefinition):
    takes_labels = False
    drops_in_any_output = True

    def drop_terms(self, output: Array, reference: Array, labels: Array | None) -> Array:
        """For each model, its squared error and the reference's squared size."""
        error, size = (np.square(x).reshape(len(x), -1).sum(axis=1) for x in errors_and_values(output, reference))
        return np.stack([error, size, np.zeros_like(error), size], axis=1).reshape(-1, 2, 2)

    def drop(self, sums: Array) -> float:
        return 100 * math.sqrt(max(sums[0, 0], 0) / (sums[0, 1] or 1.0))

    def drop_unit(self, labelled: bool) -> str:
        return "percent of relative error"

    def wrecking_drop(self, labelled: bool) -> float:
        return 50


DEFINITION = Raw()
