"""What is kept of the held-out data: for each choice of draws, its temperature or noise and its uncertainties."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lrx.core.tasks import Task
from lrx.core.tensors import Array, Feeds
from lrx.tasks.prediction import Baseline, Fitted


class DrawSettings(NamedTuple):
    """The options that decide which draws run."""

    method: str
    passes: int
    seed: int

    def __str__(self) -> str:
        return f"--method {self.method} --passes {self.passes} --seed {self.seed}"


@dataclass(frozen=True, eq=False)
class HoldoutFit:
    """The result of running the held-out data under one choice of `DrawSettings`."""

    fitted: Fitted  # empty if the data has no labels
    scores: Feeds  # each uncertainty of the held-out inputs, sorted


@dataclass(frozen=True, eq=False)
class LegacyQuantiles:
    """What format versions 1 and 2 hold in place of fits. They were taken under `independent` draws."""

    passes: Array  # the numbers of passes that they were taken at
    values: dict[str, Array]  # of each uncertainty, [len(passes), evenly spaced levels]
    fitted: Fitted  # a regression's noise and spread

    def threshold(self, score: str, rate: float, passes: int) -> float:
        row = self.values[score][np.abs(np.log(self.passes / passes)).argmin()]
        return float(np.interp(1 - rate, np.linspace(0, 1, len(row)), row))


@dataclass(frozen=True, eq=False)
class HoldoutResults:
    task: Task
    fits: dict[DrawSettings, HoldoutFit]
    baseline: Baseline
    outputs: Array | None = None  # [N, recorded draws, ...], from which any choice among those draws can be fitted
    labels: Array | None = None  # those of `outputs`
    quantiles: LegacyQuantiles | None = None
