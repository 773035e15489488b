"""`lrx bench`: latency and throughput."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from lrx.api.loading import open_model, require_range
from lrx.core.errors import LrxError
from lrx.core.files import PathLike
from lrx.core.progress import note, track
from lrx.evaluate.compare import renamed_for
from lrx.evaluate.shapes import example_feeds
from lrx.evaluate.timing import time_in_turns
from lrx.runtime.devices import choose_device
from lrx.runtime.session import Session


@dataclass(frozen=True)
class Timing:
    model: Path
    batch_size: int
    runs: int
    p50_ms: float
    p90_ms: float
    p99_ms: float
    throughput: float  # inputs a second, at the median latency
    speedup: float | None  # the reference's median latency over this one
    speedup_range: tuple[float, float] | None  # the 10th and 90th percentiles of that ratio, round by round


@dataclass(frozen=True)
class BenchResult:
    model: Path
    against: Path | None
    device: str
    timings: tuple[Timing, ...]


def bench(
    model: PathLike | None = None,
    *,
    against: PathLike | None = None,
    batch_sizes: Sequence[int] = (1, 8, 32),
    seconds: float = 2.0,
    device: str = "auto",
) -> BenchResult:
    """Time `model`, turn about with `against`, for at least `seconds` and 5 runs at each batch size.

    The times include the copies to and from the device. An MCBN model runs with its running statistics folded in.
    """
    require_range("--seconds", seconds, 0, 3600)
    for size in batch_sizes:
        require_range("--batch-size", size, 1, 2**16)
    loaded = [open_model(model), *([] if against is None else [open_model(against)])]
    if len({len(each.model.inputs) for each in loaded}) > 1:
        raise LrxError(f"--against {against}: takes other inputs than {loaded[0].path}.")
    if fixed := next((each.model.fixed_batch for each in loaded if each.model.fixed_batch), None):
        note(f"The batch size is fixed at {fixed}.")
        batch_sizes = [fixed]
    target, timings = choose_device(device), []
    sessions = [Session(each.model, target, announce=True, capture=True) for each in loaded]
    for size in track(batch_sizes, "Timing"):
        values = example_feeds(loaded[0].model, size, announce=size == batch_sizes[0])
        feeds = [renamed_for(each.model, values) for each in loaded]
        runs = [partial(session.run, fed) for session, fed in zip(sessions, feeds, strict=True)]
        latencies = time_in_turns(runs, seconds=seconds, runs=5)
        percentiles = 1e3 * np.percentile(latencies, [50, 90, 99], axis=1).T
        for index, (p50, p90, p99) in enumerate(percentiles.tolist()):
            timing = Timing(loaded[index].path, size, latencies.shape[1], p50, p90, p99, 1e3 * size / p50, None, None)
            if index == 0 and against is not None:
                low, high = np.percentile(latencies[1] / latencies[0], [10, 90]).tolist()
                timing = replace(timing, speedup=float(percentiles[1, 0] / p50), speedup_range=(low, high))
            timings.append(timing)
    return BenchResult(loaded[0].path, None if against is None else loaded[1].path, str(target), tuple(timings))
