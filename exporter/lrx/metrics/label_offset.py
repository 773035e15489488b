"""Noticing labels that are off by one. They may all be in range, so only the model's predictions can show it."""

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tensors import Array

_DEVIATIONS = 4  # by which the shifted labels must beat chance
_LEAST_SKILL = 0.25  # Cohen's kappa of the shifted labels; neighbouring pixels are no independent evidence
_TIMES_BETTER = 3  # than the labels as they are


def offset_counts(predicted: Array, labels: Array, classes: int) -> Array:
    """[5, classes]: the predictions, the labels, and the labels that are 1 below, at and 1 above the prediction."""
    groups = [predicted, labels, *(labels[labels - predicted == offset] for offset in (-1, 0, 1))]
    return np.stack([np.bincount(group, minlength=classes) for group in groups])


def refuse_offset_labels(counts: Array) -> None:
    """`counts` is the sum of `offset_counts` over the data."""
    predicted, labels, below, right, above = counts
    if not labels[0] and _is_plainly_better(above, right, predicted[:-1] @ labels[1:], labels):
        raise LrxError(
            f"The labels seem to count from 1: none is 0, and {above.sum():,} of {labels.sum():,} are one above the "
            "model's prediction. Subtract 1 from them, or for a label file give --classes a list numbered from 1."
        )
    if not labels[-1] and _is_plainly_better(below, right, predicted[1:] @ labels[:-1], labels):
        raise LrxError(
            f"The model seems to have an extra first class, such as a background: {below.sum():,} of {labels.sum():,} "
            "labels are one below its prediction. Add 1 to the labels, or give class names as labels, with --classes."
        )


def _is_plainly_better(shifted: Array, right: Array, matching_pairs: float, labels: Array) -> bool:
    """`matching_pairs` counts the pairs of any prediction and any label that agree after the shift."""
    total = labels.sum()
    hits = shifted.sum()
    if hits <= _TIMES_BETTER * right.sum():
        return False
    chance = matching_pairs / total
    deviation = (chance * (1 - chance / total) + 1) ** 0.5
    return bool(hits - chance > max(_DEVIATIONS * deviation, _LEAST_SKILL * (total - chance)))
