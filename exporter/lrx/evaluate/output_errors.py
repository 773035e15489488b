"""The error in each of a model's outputs, so that a sound first output cannot hide a damaged second one."""

import math
from dataclasses import dataclass

import numpy as np

from lrx.core.drop import Drop
from lrx.core.tensors import Array
from lrx.evaluate.drop import DropMeter
from lrx.evaluate.eval_model import EvalModel
from lrx.evaluate.scores import Tally
from lrx.metrics.errors import errors_and_values


@dataclass(frozen=True)
class OutputError:
    name: str
    max_error: float | None
    relative_error: float | None
    unexplained: float | None  # the squared error as a share of the output's variance; None for integers


class OutputMeter:
    """Add batch after batch of one output, then read `error` and `drop`."""

    def __init__(self, eval_model: EvalModel, name: str) -> None:
        self._name = name
        self._eval_model = eval_model
        self._per_token = name in eval_model.per_token
        self._tally = Tally(None)
        self._variance = UnexplainedVariance()
        self._drops: DropMeter | None = None

    def add(self, output: Array, reference: Array, inputs: int) -> None:
        self._tally.differ(output, reference)
        judged = self._name == self._eval_model.output.name
        if output.dtype.kind == "f":
            self._variance.add(*(x.ravel() if self._per_token else x for x in (output, reference)))
        elif not judged:  # the distance between two indices means nothing
            return
        task = self._eval_model.task
        definition = self._eval_model.definition
        if output.shape[:1] != (inputs,):
            output = output.reshape(1, -1)
            reference = reference.reshape(1, -1)
        if task and definition.drops_in_any_output and (judged or self._is_alike(output)):
            self._drops = self._drops or DropMeter(task, labelled=False)
            self._drops.add(output, reference, None)

    def _is_alike(self, output: Array) -> bool:
        """Whether the task suits this output too, whatever the length of the texts."""
        shape = (2, *output.shape[1:], 2) if self._per_token else output.shape[1:]
        return self._eval_model.definition.fits(shape)

    @property
    def error(self) -> OutputError:
        closeness = self._tally.closeness
        return OutputError(self._name, closeness.max_error, closeness.relative_error, self._variance.share)

    @property
    def drop(self) -> Drop | None:
        """None unless the task measures it in every output. It is infinite if the output holds NaN."""
        if self._drops is None:
            return None
        return self._drops.drop or Drop(math.inf, math.inf, math.inf, self._eval_model.definition.drop_unit(False))


class UnexplainedVariance:
    """The squared error as a share of the reference's variance. Unlike a relative error, no large mean can hide it."""

    def __init__(self) -> None:
        self._origin: Array | None = None  # near the mean, which keeps rounding out of the variance
        self._sum: Array | float = 0.0
        self._squares = 0.0
        self._error = 0.0
        self._count = 0

    def add(self, output: Array, reference: Array) -> None:
        width = reference.shape[1] if reference.ndim == 2 else 1
        if not reference.size or (self._origin is not None and len(self._origin) != width):
            return
        error, rows = errors_and_values(output.reshape(-1, width), reference.reshape(-1, width))
        if self._origin is None:
            self._origin = rows.mean(axis=0)
        self._error += float(np.square(error).sum())
        self._sum = self._sum + (rows - self._origin).sum(axis=0)
        self._squares += float(np.square(rows - self._origin).sum())
        self._count += len(rows)

    @property
    def share(self) -> float | None:
        variance = self._squares - float(np.square(self._sum).sum()) / max(self._count, 1)
        return self._error / variance if variance > 0 else None
