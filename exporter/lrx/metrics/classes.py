"""Metrics of choices among classes. A choice is made for each input, or for each of its pixels or labels."""

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tensors import Array
from lrx.metrics.label_offset import offset_counts
from lrx.metrics.sums import RunningSums


def require_label_count(labels: Array, predictions: int) -> None:
    """Refuse labels that do not hold one class for each of the `predictions` made for an input."""
    if labels.size != len(labels) * predictions:
        raise LrxError(
            f"The labels have shape {list(labels.shape[1:])}, but the model makes {predictions} predictions an input."
        )


def labelled(log_probs: Array, labels: Array) -> tuple[Array, Array]:
    """The rows of `log_probs` [choices, classes] that have a label, and their labels."""
    require_label_count(labels, len(log_probs) // len(labels))
    flat = labels.reshape(-1)
    return log_probs[flat >= 0], flat[flat >= 0]


def add_class_scores(sums: RunningSums, log_probs: Array, labels: Array, *, top5: bool) -> None:
    """Add `top1`, `nll`, `offsets` and, if it is wanted and there are more than five classes, `top5`."""
    log_probs, labels = labelled(log_probs, labels)
    truth = np.take_along_axis(log_probs, labels[:, None], axis=1)
    predicted = log_probs.argmax(axis=1)
    sums.add("top1", 100.0 * (predicted == labels))
    sums.add_by_class("offsets", offset_counts(predicted, labels, log_probs.shape[1]))
    sums.add("nll", -truth)
    if top5 and log_probs.shape[1] > 5:
        earlier = np.arange(log_probs.shape[1]) < labels[:, None]  # ties go to the lower class, as in argmax
        ahead = (log_probs > truth) | ((log_probs == truth) & earlier)
        sums.add("top5", 100.0 * (ahead.sum(axis=1) < 5))


def mean_iou(overlaps: Array) -> float:
    """In percent, from each class's intersection and union [2, classes]. Classes with no union do not count."""
    intersection, union = overlaps
    return float(100 * np.mean(intersection[union > 0] / union[union > 0])) if union.any() else 100.0
