"""What is kept of the held-out data: for each choice of draws, its temperature or noise and its scores."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lrx.core.tasks import Task
from lrx.core.tensors import Array, Feeds
from lrx.mcbn.chunk import Chunk
from lrx.metrics.surprise import Surprise, fit_surprise
from lrx.tasks.prediction import DISTANCES, Baseline, Fitted

NOVELTY_SCORES = ("combined", "novelty")


class DrawSettings(NamedTuple):
    """The options that decide which draws run, and how."""

    method: str
    passes: int
    seed: int
    int8: bool = False

    def __str__(self) -> str:
        draws = "" if self.method == "plain" else f" --passes {self.passes} --seed {self.seed}"
        return f"--method {self.method}{draws}" + " --precision int8" * self.int8


@dataclass(frozen=True, eq=False)
class HoldoutFit:
    """The result of running the held-out data under one choice of `DrawSettings`."""

    fitted: Fitted  # empty if the data has no labels
    scores: Feeds  # each score that inputs can be rejected by, sorted
    nonconformity: Array | None = None  # [labelled inputs, scores], each column sorted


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
    distances: Array | None = None  # [inputs, 2]: those of novelty, each column sorted
    stored: Chunk | None = None  # outputs under all the recorded draws, from which any choice among them can be fitted
    quantiles: LegacyQuantiles | None = None


def surprises(distances: Array | None, uncertainty: Array) -> dict[str, Surprise]:
    """The value of `Summary.surprises`, from the sorted scores of held-out inputs."""
    if distances is None:
        return {}
    columns = dict(zip(DISTANCES, distances.T, strict=True)) | {"uncertainty": uncertainty}
    return {name: fit_surprise(scores) for name, scores in columns.items()}
