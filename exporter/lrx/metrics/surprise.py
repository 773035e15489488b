"""Putting scores of different kinds on one scale, so that they can be added.

A score's p-value is the share of the held-out inputs that score at least as high, and its surprise is −log p. Adding
surprises is Fisher's method of joining p-values.
"""

from dataclasses import dataclass

import numpy as np

from lrx.core.tensors import Array

_STEP = 2**-0.5  # each knot's p-value, as a share of the one before
_FEWEST_BEYOND = 4  # held-out inputs above the last knot
_TAIL_KNOTS = 7  # that give the slope beyond the last; they span a factor of 8 in p
_RESOLUTION = 1e-4  # of the scores' size; closer knots would magnify rounding


@dataclass(frozen=True, eq=False)
class Surprise:
    """A piecewise linear −log p. From each knot it rises by `rises` over `widths`, and the last piece has no end."""

    knots: Array
    widths: Array
    rises: Array


def fit_surprise(scores: Array) -> Surprise:
    """From the sorted scores of held-out inputs. It keeps rising above them, so that strange inputs can be ranked."""
    count = len(scores)
    beyond = count * _STEP ** np.arange(64)
    candidates = scores[count - np.ceil(beyond[beyond >= min(_FEWEST_BEYOND, count)]).astype(int)].astype(np.float64)
    size = float(np.abs(candidates).max()) or 1.0
    kept = [candidates[0]]
    for candidate in candidates:
        if candidate > kept[-1] + _RESOLUTION * size:
            kept.append(candidate)
    knots = np.array(kept)
    if len(knots) == 1:  # the held-out inputs all score alike
        return Surprise(knots, np.array([size]), np.ones(1))
    heights = np.log(count / (count - np.searchsorted(scores, knots)))
    tail = max(len(knots) - _TAIL_KNOTS, 0)
    widths = np.append(np.diff(knots), knots[-1] - knots[tail])
    return Surprise(knots, widths, np.append(np.diff(heights), heights[-1] - heights[tail]))
