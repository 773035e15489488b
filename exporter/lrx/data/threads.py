"""Reading on other threads while the model runs."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import repeat
from typing import TypeVar

from lrx.core.cpus import usable_cpus

T = TypeVar("T")
R = TypeVar("R")

DEPTH = 2  # batches under way, whatever the number of cores: the cores share the images of each batch


def prefetched(work: Callable[[T], R], items: Iterable[T], threads: int = DEPTH, ahead: int = DEPTH) -> Iterator[R]:
    """map(work, items), this many items `ahead` of the consumer."""
    pool = ThreadPoolExecutor(threads, thread_name_prefix="lrx-read")
    pending: deque[Future[R]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=threads == 1, cancel_futures=True)  # what takes one thread must not meet the next pass


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    """`items`, none of which is None, advanced on one other thread."""
    for item in prefetched(lambda source: next(source, None), repeat(items), threads=1):
        if item is None:
            return
        yield item


def on_all_cores(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    with ThreadPoolExecutor(usable_cpus(), thread_name_prefix="lrx-decode") as pool:
        return list(pool.map(work, items))
