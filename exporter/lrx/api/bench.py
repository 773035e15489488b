"""`lrx bench`: latency and throughput."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from lrx.api.loading import LoadedModel, open_model, require_range
from lrx.core.errors import LrxError
from lrx.core.files import PathLike
from lrx.core.progress import note
from lrx.core.tensors import Array
from lrx.evaluate.eval_model import device_for
from lrx.evaluate.reference import renamed_for
from lrx.evaluate.shapes import example_feeds
from lrx.evaluate.timing import time_in_turns
from lrx.runtime.context import Context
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
    """Time `model`, in turns with `against`, for at least `seconds` and 5 runs at each batch size.

    The times include the copies to and from the device. An MCBN model runs with its running statistics folded in.
    """
    require_range("--seconds", seconds, 0, 3600)
    for size in batch_sizes:
        require_range("--batch-size", size, 1, 2**16)
    models = _open_models(model, against)
    if fixed := next((each.model.fixed_batch for each in models if each.model.fixed_batch), None):
        note(f"The batch size is fixed at {fixed}.")
        batch_sizes = [fixed]
    context = Context(device_for(models[0].model, device))
    sessions = [Session(each.model, context.device, announce=True, capture=True) for each in models]
    paths = [each.path for each in models]
    timings: list[Timing] = []
    for size in context.progress.track(batch_sizes, "Timing"):
        feeds = example_feeds(models[0].model, size, announce=size == batch_sizes[0])
        all_feeds = [
            renamed_for(each.model, feeds) if each.raw == models[0].raw else example_feeds(each.model, size)
            for each in models
        ]
        calls = [partial(session.run, fed) for session, fed in zip(sessions, all_feeds, strict=True)]
        latencies = time_in_turns(calls, seconds=seconds, runs=5)
        timings.append(_timing(paths[0], size, latencies[0], None if against is None else latencies[1]))
        if against is not None:
            timings.append(_timing(paths[1], size, latencies[1], None))
    return BenchResult(paths[0], None if against is None else paths[1], str(sessions[0].device), tuple(timings))


def _open_models(model: PathLike | None, against: PathLike | None) -> list[LoadedModel]:
    """The model, followed by the reference if there is one."""
    loaded = open_model(model, allow_raw_input=True)
    if against is None:
        return [loaded]
    other = open_model(against, allow_raw_input=True)
    if len(other.model.inputs) != len(loaded.model.inputs):
        raise LrxError(f"--against {against}: takes other inputs than {loaded.path}.")
    return [loaded, other]


def _timing(path: Path, batch_size: int, latencies: Array, reference: Array | None) -> Timing:
    """`latencies` and those of the `reference` are in seconds, one for each round."""
    p50, p90, p99 = (1e3 * np.percentile(latencies, [50, 90, 99])).tolist()
    speedup = None
    speedup_range = None
    if reference is not None:
        speedup = float(np.median(reference) / np.median(latencies))
        low, high = np.percentile(reference / latencies, [10, 90]).tolist()
        speedup_range = (low, high)
    return Timing(path, batch_size, len(latencies), p50, p90, p99, 1e3 * batch_size / p50, speedup, speedup_range)
