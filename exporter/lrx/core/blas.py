"""Matrix products that stay fast when another job competes for the cores.

OpenBLAS's threads wait for each other by spinning, many times within one call. When another job takes a core, each
wait lasts a whole time slice, and the call takes ten times as long. So BLAS gets one thread, and large products are
cut into parts for threads that sleep while they wait.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController, threadpool_limits

from lrx.core.cpus import usable_cpus
from lrx.core.tensors import Array

R = TypeVar("R")

_PART = 2**25  # the number of multiplications that makes it worth starting a thread
_HUGE = 3000  # the side of a matrix at which each step of a factorisation outlasts a time slice


@dataclass
class _Limit:
    """The process's one limit on BLAS, which lasts while any thread is within `one_blas_thread`."""

    holders: int = 0
    threads: int = 1  # how many threads BLAS had before; lrx's own products now use that many
    undo: ExitStack = field(default_factory=ExitStack)


_limit = _Limit()
_lock = threading.Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Within the block, the BLAS libraries loaded so far use one thread, while `product` and `gram` use several."""
    with _lock:
        if _limit.holders == 0:
            blas = ThreadpoolController().select(user_api="blas")
            threads = max((library.num_threads for library in blas.lib_controllers), default=1)
            _limit.threads = min(threads, usable_cpus())
            _limit.undo.enter_context(blas.limit(limits=1))
        _limit.holders += 1
    try:
        yield
    finally:
        with _lock:
            _limit.holders -= 1
            if _limit.holders == 0:
                _limit.threads = 1
                _limit.undo.close()


def blas_threads_for(side: int) -> AbstractContextManager[object]:
    """Give BLAS its threads back for factorising or solving with a matrix of this side, if that is huge."""
    return threadpool_limits(_limit.threads, "blas") if side >= _HUGE and _limit.threads > 1 else nullcontext()


def product(left: Array, right: Array) -> Array:
    """left @ right, for matrices."""
    rows, inner = left.shape
    columns = right.shape[1]
    parts = _parts(rows * inner * columns)
    if parts == 1:
        return left @ right
    if inner > parts * max(rows, columns):  # so the partial sums take less memory than the operands
        return np.sum(_in_parts(lambda part: left[:, part] @ right[part], inner, parts), axis=0)
    result = np.empty((rows, columns), np.result_type(left, right))
    if rows >= columns:
        _in_parts(lambda part: np.matmul(left[part], right, out=result[part]), rows, parts)
    else:
        _in_parts(lambda part: np.matmul(left, right[:, part], out=result[:, part]), columns, parts)
    return result


def gram(x: Array) -> Array:
    """x.T @ x, of which only one triangle needs computing."""
    rows, side = x.shape
    parts = _parts(rows * side * side // 2)
    if parts == 1:
        return x.T @ x
    if rows > parts * side:
        return np.sum(_in_parts(lambda part: x[part].T @ x[part], rows, parts), axis=0)
    result = np.empty((side, side), x.dtype)

    def fill(part: slice) -> None:
        rest = slice(part.stop, None)
        result[part, part] = x[:, part].T @ x[:, part]
        result[part, rest] = x[:, part].T @ x[:, rest]
        result[rest, part] = result[part, rest].T

    _in_parts(fill, side, 3 * parts)  # the first parts are the longest, and more of them even that out
    return result


def _parts(multiplications: int) -> int:
    return max(min(_limit.threads, multiplications // _PART), 1)


def _in_parts(work: Callable[[slice], R], length: int, parts: int) -> list[R]:
    slices = [slice(start, stop) for start, stop in pairwise(length * index // parts for index in range(parts + 1))]
    with ThreadPoolExecutor(_limit.threads, thread_name_prefix="lrx-product") as pool:
        return list(pool.map(work, slices))
