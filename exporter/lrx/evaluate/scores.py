"""Accuracy against labels and closeness to a reference, as running sums: memory does not grow with the data."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tasks import Task
from lrx.core.tensors import Array


@dataclass(frozen=True)
class Accuracy:
    """Percentages, and the mean negative log-likelihood in nats. What the task or the data lacks is None."""

    top1: float | None = None
    top5: float | None = None
    nll: float | None = None
    rmse: float | None = None
    miou: float | None = None  # the mean, over classes or labels, of intersection over union


@dataclass(frozen=True)
class Closeness:
    agreement: float | None = None  # percent of predictions that are the reference's
    kl: float | None = None  # mean KL(reference ‖ model), in nats
    max_error: float | None = None  # over all outputs
    relative_error: float | None = None  # ‖model − reference‖ / ‖reference‖


def class_rows(values: Array, task: Task) -> Array:
    """[choices, classes]: one row for each input, or for each of its pixels."""
    return np.moveaxis(values, 1, -1).reshape(-1, values.shape[1]) if task is Task.SEGMENTATION else values


def log_probs(logits: Array, task: Task, temperature: float = 1.0) -> Array:
    """[choices, classes] in float64, from a head's logits. Each label of a multilabel model is a choice of two."""
    z = logits.astype(np.float64) / temperature
    z = z.reshape(-1, 1) * [0, 1] if task is Task.MULTILABEL else class_rows(z, task)
    z = z - z.max(axis=1, keepdims=True)
    return z - np.log(np.exp(z).sum(axis=1, keepdims=True))


def log_of_probs(probs: Array, task: Task) -> Array:
    """The same, from the `probs` of a summary."""
    p = probs.astype(np.float64)
    p = np.stack([1 - p.ravel(), p.ravel()], axis=1) if task is Task.MULTILABEL else class_rows(p, task)
    return np.log(np.maximum(p, 2.0**-25 if task is Task.MULTILABEL else 1e-30))  # float32 holds 1 − p no finer


def labelled(logs: Array, labels: Array) -> tuple[Array, Array]:
    """The rows of `logs` that have a label, and their labels."""
    flat = labels.reshape(-1)
    if len(flat) != len(logs):
        each = len(logs) // len(labels)
        raise LrxError(
            f"The labels have shape {list(labels.shape[1:])}, but the model makes {each} predictions an input."
        )
    return logs[flat >= 0], flat[flat >= 0]


def class_overlaps(predicted: Array, truth: Array, task: Task, classes: int) -> Array:
    """[inputs, 2, classes]: the sizes of the intersection and the union of each class's predicted and true places."""
    if task is Task.MULTILABEL:
        return np.stack([predicted & (truth > 0), predicted | (truth > 0)], axis=1).astype(np.int64)
    counts = np.zeros((len(truth), 2, classes), np.int64)
    for row, guesses, labels in zip(counts, predicted, truth, strict=True):
        known = labels.ravel() >= 0
        guesses = guesses.ravel()[known]
        labels = labels.ravel()[known]
        row[0] = np.bincount(labels[guesses == labels], minlength=classes)
        row[1] = np.bincount(labels, minlength=classes) + np.bincount(guesses, minlength=classes) - row[0]
    return counts


def mean_iou(overlaps: Array) -> float:
    """In percent, from summed `class_overlaps`. Classes that were neither present nor predicted do not count."""
    intersection, union = overlaps
    return float(100 * np.mean(intersection[union > 0] / union[union > 0])) if union.any() else 100.0


class Tally:
    """Feed it batch after batch, then read `accuracy` and `closeness`."""

    def __init__(self, task: Task | None) -> None:
        self._task = task
        self._sums: defaultdict[str, float] = defaultdict(float)
        self._counts: defaultdict[str, int] = defaultdict(int)
        self._max_error: float | None = None
        self._overlaps: Array | None = None

    def score(self, output: Array, labels: Array) -> None:
        """Add a head's output."""
        assert self._task is not None
        if self._task is Task.REGRESSION:
            self._add("squares", np.square(output.reshape(labels.shape) - labels))
        else:
            self.score_logs(log_probs(output, self._task), labels)
        if self._task in (Task.SEGMENTATION, Task.MULTILABEL):
            predicted = output > 0 if self._task is Task.MULTILABEL else output.argmax(axis=1)
            overlaps = class_overlaps(predicted, labels, self._task, output.shape[1]).sum(axis=0)
            self._overlaps = overlaps if self._overlaps is None else self._overlaps + overlaps

    def score_logs(self, logs: Array, labels: Array) -> None:
        logs, labels = labelled(logs, labels)
        truth = np.take_along_axis(logs, labels[:, None], axis=1)
        self._add("top1", 100.0 * (logs.argmax(axis=1) == labels))
        self._add("nll", -truth)
        if logs.shape[1] > 5 and self._task is Task.CLASSIFICATION:
            earlier = np.arange(logs.shape[1]) < labels[:, None]  # ties go to the lower class, as in argmax
            self._add("top5", 100.0 * (((logs > truth) | ((logs == truth) & earlier)).sum(axis=1) < 5))

    def compare(self, output: Array, reference: Array) -> None:
        """Add a head's output beside the reference's."""
        if self._task not in (None, Task.REGRESSION):
            assert self._task is not None
            ours, theirs = log_probs(output, self._task), log_probs(reference, self._task)
            self._add("agreement", 100.0 * (ours.argmax(axis=1) == theirs.argmax(axis=1)))
            self._add("kl", np.maximum((np.exp(theirs) * (theirs - ours)).sum(axis=1), 0))

    def differ(self, output: Array, reference: Array) -> None:
        """Add any raw output beside the reference's."""
        exact = reference.astype(np.float64)
        with np.errstate(invalid="ignore"):  # a masked logit is −inf in both
            error = np.where(output == reference, 0, output.astype(np.float64) - exact)
        exact = np.nan_to_num(exact, posinf=0, neginf=0)
        self._add("error", np.square(error))
        self._add("size", np.square(exact))
        self._max_error = float(np.max([self._max_error or 0.0, np.abs(error).max(initial=0)]))

    @property
    def accuracy(self) -> Accuracy:
        squares = self._mean("squares")
        return Accuracy(
            top1=self._mean("top1"),
            top5=self._mean("top5"),
            nll=self._mean("nll"),
            rmse=None if squares is None else squares**0.5,
            miou=None if self._overlaps is None else mean_iou(self._overlaps),
        )

    @property
    def closeness(self) -> Closeness:
        relative = (self._sums["error"] / (self._sums["size"] or 1.0)) ** 0.5 if self._counts["error"] else None
        return Closeness(self._mean("agreement"), self._mean("kl"), self._max_error, relative)

    def _add(self, name: str, values: Array) -> None:
        self._sums[name] += float(values.sum())
        self._counts[name] += values.size

    def _mean(self, name: str) -> float | None:
        return self._sums[name] / self._counts[name] if self._counts[name] else None
