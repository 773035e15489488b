"""Solving with a positive definite matrix, for NumPy arrays and torch tensors alike. A `root` is its lower factor."""

import scipy.linalg  # at the top, so that `one_blas_thread` finds SciPy's own BLAS loaded

from lrx.algebra.matrices import Matrix, in_numpy, namespace
from lrx.core.blas import blas_threads_for


def cholesky(matrix: Matrix, *, overwrite: bool = False) -> Matrix:
    """The root, with root @ root.T equal to `matrix`."""
    if not in_numpy(matrix):
        return namespace(matrix).linalg.cholesky(matrix)
    with blas_threads_for(len(matrix)):
        return scipy.linalg.cholesky(matrix, lower=True, overwrite_a=overwrite, check_finite=False)


def solve_triangular(root: Matrix, right: Matrix, *, transposed: bool = False) -> Matrix:
    """root⁻¹ @ right, or root⁻ᵀ @ right."""
    if not in_numpy(root):
        return namespace(root).linalg.solve_triangular(root.T if transposed else root, right, upper=transposed)
    with blas_threads_for(len(root)):
        return scipy.linalg.solve_triangular(root, right, lower=True, trans=int(transposed), check_finite=False)


def solve_factorised(root: Matrix, right: Matrix) -> Matrix:
    """(root @ root.T)⁻¹ @ right."""
    if not in_numpy(root):
        return namespace(root).cholesky_solve(right, root)
    with blas_threads_for(len(root)):
        return scipy.linalg.cho_solve((root, True), right, check_finite=False)


def solve_positive(matrix: Matrix, right: Matrix) -> Matrix:
    """matrix⁻¹ @ right."""
    if not in_numpy(matrix):
        return solve_factorised(cholesky(matrix), right)
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(matrix), right)
