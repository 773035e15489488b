"""Timing models side by side."""

import time
from collections.abc import Callable, Sequence

import numpy as np

from lrx.core.tensors import Array

_WARM_UP = 3  # covers the cuDNN search and the capture of a CUDA graph


def time_in_turns(
    calls: Sequence[Callable[[], object]], *, seconds: float, runs: int, warm_up: int = _WARM_UP
) -> Array:
    """Latencies in seconds, [calls, rounds], over at least `runs` rounds and `seconds`.

    The calls take turns, so that a change in the machine's load affects them all alike.
    """
    for run in [*calls] * warm_up:
        run()
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < runs or time.perf_counter() < deadline:
        rounds.append([_latency(run) for run in calls])
    return np.array(rounds).T


def _latency(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start
