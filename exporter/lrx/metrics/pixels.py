"""Scoring one image's logits [classes, ...] against its mask. Whole planes are quicker than a row for each pixel."""

import numpy as np

from lrx.core.tensors import Array
from lrx.metrics.sums import RunningSums


def likeliest(logits: Array) -> tuple[Array, Array]:
    """Each pixel's class and its logit. Ties go to the lower class, as in argmax."""
    highest = logits.max(axis=0)
    passed = np.zeros(highest.shape, np.int32)
    still_below = np.ones(highest.shape, bool)
    for plane in logits[:-1]:
        still_below &= plane < highest
        passed += still_below
    return passed, highest


def confusion(predicted: Array, mask: Array, classes: int) -> Array:
    """The counts of [label, prediction], without the pixels whose label is −1."""
    counts = np.bincount(((mask + 1) * classes + predicted).ravel(), minlength=(classes + 1) * classes)
    return counts.reshape(-1, classes)[1:]


def overlaps_in(counts: Array) -> Array:
    """[2, classes]: each class's intersection and union, from a confusion matrix."""
    return np.stack([counts.diagonal(), counts.sum(axis=0) + counts.sum(axis=1) - counts.diagonal()])


def add_pixel_scores(sums: RunningSums, logits: Array, mask: Array) -> None:
    """Add what `add_class_scores` adds, and `overlaps`."""
    predicted, highest = likeliest(logits)
    counts = confusion(predicted, mask, len(logits))
    below = np.append(counts.diagonal(1), 0)
    above = np.append(0, counts.diagonal(-1))
    sums.add_by_class("offsets", np.stack([counts.sum(axis=0), counts.sum(axis=1), below, counts.diagonal(), above]))
    sums.add_by_class("overlaps", overlaps_in(counts))
    sums.add_total("top1", 100.0 * int(counts.trace()), int(counts.sum()))

    shifted = (logits - highest).reshape(len(logits), -1)
    labels = mask.ravel()
    truth = shifted.take(labels * labels.size + np.arange(labels.size))
    losses = np.log(np.exp(shifted, out=shifted).sum(axis=0)) - truth
    sums.add_total("nll", float(losses[labels >= 0].sum(dtype=np.float64)), int(counts.sum()))
