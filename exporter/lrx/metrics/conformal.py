"""Split conformal prediction (Vovk, Gammerman and Shafer 2005): its quantile, and the coverage that it achieves.

A nonconformity score says how badly a prediction fits the truth. A new input's score is as likely to fall into any of
the n + 1 gaps between those of n held-out inputs as into any other. That holds only if nothing in the score was fitted
on those inputs, which is why no task's score uses the temperature or the noise.
"""

import math
from dataclasses import dataclass

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tensors import Array


@dataclass(frozen=True)
class Coverage:
    """What prediction sets or intervals came to. Only `size`, `empty` and `width` need no labels."""

    achieved: float | None = None  # percent
    worst_class: int | None = None
    worst_class_achieved: float | None = None  # percent
    size: float | None = None  # the mean number of classes in a set
    empty: float | None = None  # percent of the sets
    width: float | None = None  # the mean of the intervals


def require_coverage(coverage: float | None) -> None:
    if coverage is not None and not 0 < coverage < 1:
        raise LrxError(f"--coverage {coverage}: expected a share between 0 and 1, such as 0.9.")


def conformal_quantile(scores: Array, coverage: float) -> Array:
    """From sorted `scores` [n, ...], the bound that a new one stays within with a probability of `coverage` or more."""
    rank = max(math.ceil(round((len(scores) + 1) * coverage, 9)), 1)
    if rank > len(scores):
        needed = math.ceil(round(coverage / (1 - coverage), 6))
        raise LrxError(
            f"--coverage {coverage}: {len(scores)} labelled held-out inputs are too few to guarantee it, which needs "
            f"at least {needed}. Give more with --holdout DATA."
        )
    return np.asarray(scores[rank - 1])


def set_coverage(sizes: Array, held: Array | None = None, classes: Array | None = None) -> Coverage:
    """`held` says for each true label, whose class is in `classes`, whether its set holds it."""
    size = float(sizes.mean())
    empty = float(100 * np.mean(sizes == 0))
    if held is None or classes is None or not held.size:
        return Coverage(size=size, empty=empty)
    counts = np.bincount(classes)
    shares = np.where(counts > 0, np.bincount(classes, held) / np.maximum(counts, 1), np.inf)
    return Coverage(float(100 * held.mean()), int(shares.argmin()), float(100 * shares.min()), size, empty)


def class_coverage(sets: Array, labels: Array | None) -> Coverage:
    """Of `sets` [N, classes, ...]. A negative label marks a position that is ignored."""
    sizes = sets.sum(axis=1, dtype=np.int32)
    if labels is None:
        return set_coverage(sizes)
    truth = labels.reshape(sizes.shape)
    held = np.take_along_axis(sets, np.maximum(truth, 0)[:, None], axis=1)[:, 0]
    return set_coverage(sizes, held[truth >= 0], truth[truth >= 0])


def true_probabilities(probs: Array, labels: Array, rng: np.random.Generator) -> Array:
    """For each input that has a label, the probability of its true class. `probs` is [N, classes, ...].

    An image's pixels are not independent, so one of its labelled pixels, chosen at random, stands for it.
    """
    truth = labels.reshape(len(labels), -1)
    places = np.where(truth >= 0, rng.random(truth.shape, np.float32), -1).argmax(axis=1)
    rows = np.flatnonzero((truth >= 0).any(axis=1))
    return np.asarray(probs.reshape(*probs.shape[:2], -1)[rows, truth[rows, places[rows]], places[rows]])
