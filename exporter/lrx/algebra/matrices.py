"""Operations on matrices that are either NumPy arrays or torch tensors. Each computes where its operands are.

An algorithm is written once. It takes from `namespace` what the two libraries spell alike, and the rest from here and
from `cholesky`. `placement` decides which kind of matrix it is given.
"""

from typing import Any, TypeAlias

import numpy as np

from lrx.core import blas

Matrix: TypeAlias = Any  # a NumPy array, or a torch tensor

_LARGE = 1500  # the side above which asking LAPACK for some of the eigenvectors repays importing SciPy


def in_numpy(matrix: Matrix) -> bool:
    return isinstance(matrix, np.ndarray)


def namespace(matrix: Matrix) -> Any:
    """The module `numpy` or `torch`, which callers name `xp`, as in the array API standard."""
    if in_numpy(matrix):
        return np
    import torch

    return torch


def cast(matrix: Matrix, dtype: Any) -> Matrix:
    """In a type of its own library. It is not copied if it has that type already."""
    return matrix.astype(dtype, copy=False) if in_numpy(matrix) else matrix.to(dtype)


def as_float32(matrix: Matrix) -> Matrix:
    return cast(matrix, namespace(matrix).float32)


def as_float64(matrix: Matrix) -> Matrix:
    return cast(matrix, namespace(matrix).float64)


def product(left: Matrix, right: Matrix) -> Matrix:
    """left @ right, in the wider of their types."""
    if in_numpy(left):
        return blas.product(left, right)
    dtype = namespace(left).result_type(left, right)
    return left.to(dtype) @ right.to(dtype)


def gram(x: Matrix) -> Matrix:
    """x.T @ x."""
    return blas.gram(x) if in_numpy(x) else x.T @ x


def add_to_diagonal(matrix: Matrix, values: Matrix) -> None:
    index = namespace(matrix).arange(len(matrix), device=matrix.device)
    matrix[index, index] += values


def leading_eigenpairs(symmetric: Matrix, count: int) -> tuple[Matrix, Matrix]:
    """The `count` largest eigenvalues, largest first, and their vectors as columns. `symmetric` may be overwritten."""
    if not in_numpy(symmetric):
        values, vectors = namespace(symmetric).linalg.eigh(symmetric)
        return values[-count:].flip(0), vectors[:, -count:].flip(1)
    side = len(symmetric)
    with blas.blas_threads_for(side):
        if side > _LARGE and count < side / 4:
            from scipy.linalg import eigh

            values, vectors = eigh(symmetric, subset_by_index=(side - count, side - 1), overwrite_a=True)
        else:
            values, vectors = np.linalg.eigh(symmetric)
    return values[::-1][:count], np.ascontiguousarray(vectors[:, ::-1][:, :count])
