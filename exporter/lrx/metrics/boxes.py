"""Matching one detector's boxes with another's.

Boxes are rows of x1, y1, x2, y2 (in fractions of the image), a score and a class. A box whose score lies on a
threshold would cross it at the slightest change, so there are two: a box that is `CONFIDENT` in one model need only be
`SHOWN` by the other.
"""

from dataclasses import dataclass

import numpy as np

from lrx.core.tensors import Array

SCORE = 4
CLASS = 5
CONFIDENT = 0.7
SHOWN = 0.5  # the default threshold of transformers' post-processing
LEAST_IOU = 0.5


@dataclass(frozen=True, eq=False)
class Matches:
    """For one image. The pairs are those in which at least one box is confident."""

    rows: Array  # [pairs], among the model's boxes
    reference_rows: Array
    ious: Array
    confident: int  # boxes of the reference
    lost: int  # confident boxes of the reference that the model does not show
    added: int  # confident boxes of the model that the reference does not show


def match(boxes: Array, reference: Array) -> Matches:
    """Pair boxes of one class that overlap by `LEAST_IOU`, each at most once, and the confident ones first."""
    from scipy.optimize import linear_sum_assignment

    ours, theirs = (np.flatnonzero(each[:, SCORE] >= SHOWN) for each in (boxes, reference))
    ours_sure = boxes[ours, SCORE] >= CONFIDENT
    theirs_sure = reference[theirs, SCORE] >= CONFIDENT
    ious = _ious(boxes[ours], reference[theirs])
    sure = ours_sure[:, None].astype(int) + theirs_sure
    possible = (boxes[ours, None, CLASS] == reference[theirs, CLASS]) & (ious >= LEAST_IOU)
    i, j = linear_sum_assignment(np.where(possible, ious + sure, 0), maximize=True)
    counted = possible[i, j] & (sure[i, j] > 0)
    i, j = i[counted], j[counted]
    lost = int(theirs_sure.sum() - theirs_sure[j].sum())
    added = int(ours_sure.sum() - ours_sure[i].sum())
    return Matches(ours[i], theirs[j], ious[i, j], int(theirs_sure.sum()), lost, added)


def _ious(boxes: Array, others: Array) -> Array:
    """[boxes, others]. Two equal boxes count as 1 even if they have no area."""
    a = boxes[:, None, :4].astype(np.float64)
    b = others[None, :, :4].astype(np.float64)
    shared = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(axis=2)
    union = sum((x[..., 2:] - x[..., :2]).prod(axis=2) for x in (a, b)) - shared
    return np.where((a == b).all(axis=2), 1, shared / np.maximum(union, 1e-30))
