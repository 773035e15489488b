"""Timing models side by side."""

import time
from collections.abc import Sequence

import numpy as np

from lrx.core.tensors import Array, Feeds
from lrx.runtime.session import Session

_WARM_UP = 3  # covers the cuDNN search and the capture of a CUDA graph


def race(sessions: Sequence[Session], feeds: Feeds, *, seconds: float, runs: int) -> Array:
    """Latencies in seconds, [sessions, rounds], over at least `runs` rounds and `seconds`.

    The sessions take turns, so that a change in the machine's load meets them all alike.
    """
    for session in [*sessions] * _WARM_UP:
        session.run(feeds)
    rounds: list[list[float]] = []
    deadline = time.perf_counter() + seconds
    while len(rounds) < runs or time.perf_counter() < deadline:
        rounds.append([_latency(session, feeds) for session in sessions])
    return np.array(rounds).T


def _latency(session: Session, feeds: Feeds) -> float:
    start = time.perf_counter()
    session.run(feeds)
    return time.perf_counter() - start
