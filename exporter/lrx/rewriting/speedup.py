"""How much faster a rewritten model runs than its source."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from lrx.core.tensors import Feeds
from lrx.evaluate.timing import time_in_turns
from lrx.graph.model import Model
from lrx.runtime.context import Context
from lrx.runtime.session import Session


@dataclass(frozen=True)
class Speedup:
    value: float  # the median over the rounds, in each of which both models run once
    low: float  # the 10th and the 90th percentile
    high: float
    batch_size: int

    def __str__(self) -> str:
        return f"{self.value:.2f}× ({self.low:.2f} to {self.high:.2f} in 80% of the rounds)"


def measure_speedup(model: Model, source: Model, feeds: Feeds, context: Context) -> Speedup:
    with context.progress.stage("Timing the result"):
        runs = [partial(Session(each, context.device).run_rows, feeds) for each in (model, source)]
        new, old = time_in_turns(runs, seconds=0.02, runs=11)
    low, value, high = np.percentile(old / new, [10, 50, 90]).tolist()
    return Speedup(value, low, high, len(feeds[source.inputs[0].name]))
