"""Rejecting inputs that the model is unsure of: the options that ask for it, and the threshold that does it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.progress import note
from lrx.core.tensors import Array, Feeds
from lrx.mcbn.holdout_results import NOVELTY_SCORES
from lrx.tasks.prediction import DISTANCES, Summary

_FEWEST_BEYOND = 10  # held-out inputs on each side of a threshold; with these, the true rate is known to about a third
_ROUNDING = 4e-6  # scores that differ by less than this share are equal
_RECORD_AGAIN = "Run `lrx record` again, with --holdout DATA."


@dataclass(frozen=True)
class Rejection:
    rate: float
    score: str


def parse_rejection(
    uncertainties: Sequence[str], novelty: bool, rate: float | None, by: str | None
) -> Rejection | None:
    """Check --reject-rate and --reject-by against the `uncertainties` that the passes give, and any `novelty`."""
    if rate is None:
        if by:
            raise LrxError("--reject-by: goes with --reject-rate. Give that too.")
        return None
    if not 0 < rate < 1:
        raise LrxError(f"--reject-rate {rate}: expected a share between 0 and 1, such as 0.05.")
    scores = (*NOVELTY_SCORES, *uncertainties) if novelty else tuple(uncertainties)
    score = (by or (scores or NOVELTY_SCORES)[0]).replace("-", "_")
    if score in NOVELTY_SCORES and not novelty:
        raise LrxError(f"--reject-by {score}: needs `novelty`, which these statistics lack. {_RECORD_AGAIN}")
    if score not in scores:
        raise LrxError(f"--reject-by {by}: expected {' or '.join(scores or NOVELTY_SCORES)}.")
    if not by and not novelty:
        note(f"Inputs are rejected by their {score} alone, since these statistics lack `novelty`. {_RECORD_AGAIN}")
    return Rejection(rate, score)


def reasons(scores: Feeds, summary: Summary) -> tuple[str, ...]:
    """For each input, the score that did most to reject it, or nothing if it is accepted."""
    if summary.reject is None:
        return ()
    by, _ = summary.reject
    parts = {name: name for name in DISTANCES} if by in NOVELTY_SCORES else {by: by}
    if by == "combined" and summary.uncertainties:
        parts[summary.uncertainties[0]] = "uncertainty"
    largest = np.array(list(parts))[np.argmax([scores[name] for name in parts.values()], axis=0)]
    return tuple(np.where(scores["accept"], "", largest).tolist())


def threshold(scores: Array, rate: float, name: str) -> float:
    """The score that a new input exceeds with probability `rate`, from the sorted `scores` of n held-out inputs.

    A new input is as likely to fall into any of the n + 1 gaps between them as into any other, so this is the score
    of rank ⌈(n + 1)(1 − rate)⌉. The held-out inputs give the p-values of the novelty scores too, on which they look
    more ordinary than new inputs do. That is worth up to one rank in simulations, so those scores take the next.
    """
    count = len(scores)
    needed = math.ceil(round(_FEWEST_BEYOND / min(rate, 1 - rate), 6))
    if count < needed:
        raise LrxError(
            f"--reject-rate {rate}: {count} held-out inputs are too few to place its threshold, which needs at least "
            f"{needed}. Give more with --holdout DATA."
        )
    rank = math.ceil(round((count + 1) * (1 - rate), 6)) + (name in NOVELTY_SCORES)
    value = float(scores[rank - 1])
    below = int(np.sum(scores < value - _ROUNDING * abs(value)))
    within = int(np.sum(scores <= value + _ROUNDING * abs(value)))
    if within - below == 1:
        return value
    # Inputs with equal scores are accepted or rejected together. The threshold goes well clear of them.
    accepted = min(within, below, key=lambda edge: abs(edge - rank))
    if abs(accepted - rank) > 1 + math.sqrt(count * rate * (1 - rate)):
        raise LrxError(
            f"--reject-rate {rate}: {within - below} of the {count} held-out inputs have the same {name}, {value:.4g}, "
            f"so a threshold rejects either {1 - within / count:.1%} or {1 - below / count:.1%} of them. "
            "Choose another rate, another --reject-by or more --passes."
        )
    return float(scores[accepted - 1] + scores[accepted]) / 2
