"""What held-out data says about a way of sampling: its temperature or noise, and where to reject."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tasks import Task
from lrx.core.tensors import Array

_FEWEST_BEYOND = 10  # held-out inputs on each side of a threshold; with these, the true rate is known to about a third
_ROUNDING = 4e-6  # scores that differ by less than this share are equal


class Settings(NamedTuple):
    """The options that decide which draws run."""

    method: str
    passes: int
    seed: int

    def __str__(self) -> str:
        return f"--method {self.method} --passes {self.passes} --seed {self.seed}"


@dataclass(frozen=True, eq=False)
class Calibration:
    """Fitted for one choice of `Settings`. Without labels, there are only the scores."""

    temperature: Array | None = None  # this and the next two are those of `passes.summary.Summary`
    noise: Array | None = None
    spread: Array | None = None
    scores: dict[str, Array] = field(default_factory=dict)  # each uncertainty of the held-out inputs, sorted


@dataclass(frozen=True, eq=False)
class Quantiles:
    """What format versions 1 and 2 hold in place of calibrations. They were taken under `independent` draws."""

    passes: Array  # the numbers of passes that they were taken at
    values: dict[str, Array]  # of each uncertainty, [len(passes), evenly spaced levels]
    calibration: Calibration  # a regression's noise and spread

    def threshold(self, score: str, rate: float, passes: int) -> float:
        row = self.values[score][np.abs(np.log(self.passes / passes)).argmin()]
        return float(np.interp(1 - rate, np.linspace(0, 1, len(row)), row))


@dataclass(frozen=True, eq=False)
class Holdout:
    """All that is kept of the held-out data."""

    task: Task
    calibrations: dict[Settings, Calibration]
    temperature: Array | None = None  # of the unsampled model
    constant_std: Array | None = None  # regression: the unsampled model's RMSE, for each output
    outputs: Array | None = None  # [N, recorded draws, ...], from which any choice among those draws can be calibrated
    labels: Array | None = None  # those of `outputs`
    quantiles: Quantiles | None = None


def uncertainties(task: Task) -> tuple[str, ...]:
    """The results that say how unsure the model is; rejection takes the first by default."""
    return ("model_std",) if task is Task.REGRESSION else ("entropy", "mutual_information")


def threshold(scores: Array, rate: float, name: str) -> float:
    """The score that a new input exceeds with probability `rate`, from the sorted `scores` of n held-out inputs.

    A new input is as likely to fall into any of the n + 1 gaps between them as into any other, so this is the score
    of rank ⌈(n + 1)(1 − rate)⌉.
    """
    count = len(scores)
    needed = math.ceil(round(_FEWEST_BEYOND / min(rate, 1 - rate), 6))
    if count < needed:
        raise LrxError(
            f"--reject-rate {rate}: {count} held-out inputs are too few to place its threshold, which needs at least "
            f"{needed}. Give more with --holdout DATA."
        )
    rank = math.ceil(round((count + 1) * (1 - rate), 6))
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
