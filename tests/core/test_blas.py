import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from lrx.core import blas
from tests.graphs import normal


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize(("rows", "inner", "columns"), [(50, 7, 9), (9, 7, 50), (5, 101, 4), (2, 3, 2), (1, 20, 20)])
def test_products_in_parts_equal_whole_ones(monkeypatch, rows, inner, columns):
    monkeypatch.setattr(blas, "_PART", 1)
    monkeypatch.setattr(blas._limit, "threads", 3)
    left = normal(inner, rows).T
    right = normal(inner, columns, seed=1, dtype=np.float64)
    np.testing.assert_allclose(blas.product(left, right), left @ right, atol=1e-12)
    np.testing.assert_allclose(blas.gram(right), right.T @ right, atol=1e-12)


@pytest.mark.skipif(not blas_threads(), reason="this BLAS has no thread control")
def test_blas_has_one_thread_until_the_last_block_ends(monkeypatch):
    monkeypatch.setattr(blas, "usable_cpus", lambda: 2)
    with threadpool_limits(2, "blas"):
        with blas.one_blas_thread():
            with blas.one_blas_thread(), blas.blas_threads_for(5000):
                assert blas_threads() == {2}
            with blas.blas_threads_for(500):
                assert blas_threads() == {1}
        assert blas_threads() == {2}
