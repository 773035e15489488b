"""Trying a device's linear algebra against NumPy's on one small problem, before any real work is given to it."""

import time
from collections.abc import Callable
from functools import partial

import numpy as np

from lrx.algebra.cholesky import cholesky, solve_factorised, solve_triangular
from lrx.algebra.matrices import Matrix, as_float64, gram, leading_eigenpairs, namespace, product
from lrx.algebra.with_torch import call_on
from lrx.core.tensors import Array
from lrx.runtime.devices import Device

_SHAPE = (4096, 768)  # like the rows of a small layer
_TOLERANCE = 5e-5  # relative; float32 differs by about 1e-6, and TF32 by 3e-4


def failure_in_trial(device: Device) -> str | None:
    """Why the algebra should stay on the CPU, or None if `device` gives the same results sooner."""
    x = np.random.default_rng(0).standard_normal(_SHAPE, np.float32)
    on_device = partial(call_on, device, _every_operation, x)
    found = on_device()  # the first call also loads the libraries, so it is not timed
    expected, cpu_seconds = _timed(partial(_every_operation, x))
    for ours, theirs in zip(found, expected, strict=True):
        if not np.linalg.norm(ours - theirs) <= _TOLERANCE * np.linalg.norm(theirs):
            return "the GPU's results differed from the CPU's in a trial"
    return None if _timed(on_device)[1] < cpu_seconds else "the GPU was no faster in a trial"


def _every_operation(x: Matrix) -> tuple[Matrix, ...]:
    """The results do not depend on the signs that a decomposition happens to choose."""
    covariance = gram(x) / len(x)
    root = cholesky(covariance)
    few = x[:64].T
    values, vectors = leading_eigenpairs(as_float64(covariance), len(covariance))
    basis = namespace(x).linalg.qr(few)[0]
    return (
        product(x, few),
        solve_factorised(root, few),
        solve_triangular(root, solve_triangular(root, few), transposed=True),
        product(vectors * values, product(vectors.T, few)),
        product(basis, basis.T),
    )


def _timed(function: Callable[[], tuple[Array, ...]]) -> tuple[tuple[Array, ...], float]:
    start = time.perf_counter()
    return function(), time.perf_counter() - start
