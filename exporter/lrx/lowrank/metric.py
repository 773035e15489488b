"""The low-rank matrix nearest to a given one, where distance is measured by the error on the layer's inputs."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve, cholesky, solve_triangular

from lrx.core.blas import blas_threads_for, product
from lrx.core.tensors import Array
from lrx.lowrank.svd import decompose


@dataclass(frozen=True, eq=False)
class Solution:
    """Y ≈ X·matrixᵀ + bias, where `matrix` is second @ first, or `first` alone for a layer left whole."""

    first: Array
    second: Array | None
    bias: Array

    @property
    def matrix(self) -> Array:
        return self.first if self.second is None else product(self.second, self.first).reshape(len(self.bias), -1)

    def predict(self, x: Array) -> Array:
        """float32 [rows, outputs]. A pair's halves are applied in turn, which is quicker than their product."""
        first = self.first.astype(np.float32, copy=False)
        y = product(x.reshape(-1, first.shape[1]), first.T).reshape(len(x), -1)
        if self.second is not None:
            y = product(y, self.second.astype(np.float32, copy=False).reshape(len(self.bias), -1).T)
        y += self.bias.astype(np.float32)
        return y

    def with_rows_divided(self, divisors: Array) -> "Solution":
        """Each output's weights are divided. The bias stays."""
        last = self.first if self.second is None else self.second
        divided = (last.reshape(len(divisors), -1) / divisors[:, None]).reshape(last.shape).astype(last.dtype)
        return Solution(divided, None, self.bias) if self.second is None else Solution(self.first, divided, self.bias)


class CovarianceMetric:
    """Distances between weight matrices, as ‖(W − W*)·S^½‖ with S = Σ + diag(ridge). It computes in Σ's type."""

    def __init__(self, covariance: Array, ridge: Array) -> None:
        """`covariance` is overwritten."""
        self.ridge = ridge.astype(covariance.dtype)
        self.full = covariance  # S
        self.full[np.diag_indices(len(ridge))] += self.ridge
        with blas_threads_for(len(ridge)):
            self.root = cholesky(self.full.T, lower=True, check_finite=False)

    def with_ridge_times(self, factor: float) -> "CovarianceMetric":
        return self if factor == 1 else CovarianceMetric(self.full - np.diag(self.ridge), factor * self.ridge)

    def times_covariance(self, matrix: Array) -> Array:
        """matrix·Σ."""
        matrix = matrix.astype(self.full.dtype)
        return product(matrix, self.full) - matrix * self.ridge

    def divide(self, matrix: Array) -> Array:
        """matrix·S⁻¹."""
        with blas_threads_for(len(self.root)):
            return np.asarray(cho_solve((self.root, True), matrix.T.astype(self.root.dtype), check_finite=False).T)

    def nearest(self, moment: Array, bias: Array, rank: int | None, taps: int, start: Solution | None) -> Solution:
        """The matrix of this rank and form that is nearest to W* = moment·S⁻¹."""
        moment = moment.astype(self.root.dtype)
        if taps > 1 and rank:
            return Solution(*self._spatial(moment, rank, taps, start), bias)
        with blas_threads_for(len(self.root)):
            whitened = solve_triangular(self.root, moment.T, lower=True, check_finite=False).T
        second = None
        if rank and start is not None and start.second is not None:
            # Near the last answer, one step of subspace iteration is enough.
            second = np.linalg.qr(product(whitened, product(whitened.T, start.second)))[0]
        elif rank:
            second = decompose(whitened, rank).vectors.astype(moment.dtype)
        kept = whitened if second is None else product(second.T, whitened)
        with blas_threads_for(len(self.root)):
            first = solve_triangular(self.root, kept.T, lower=True, trans="T", check_finite=False).T
        return Solution(first, second, bias)

    def _spatial(self, moment: Array, rank: int, taps: int, start: Solution | None) -> tuple[Array, Array]:
        """Alternating least squares. The taps share the first half, so there is no closed form."""
        width = len(self.full) // taps
        column = np.mean([self.full[i : i + width, i : i + width] for i in range(0, len(self.full), width)], axis=0)
        root = cholesky(column, lower=True, check_finite=False)
        if start is None or start.second is None:
            free = self.divide(moment).reshape(-1, width)
            first = product(decompose(product(free, root), rank).vectors.T.astype(free.dtype), free)
            first, second = self._second_half(moment, first, root)
        else:
            first = start.first
            second = start.second
        for _ in range(1 if start else 2):
            first, second = self._second_half(moment, self._first_half(moment, first, second, root), root)
        return first, second

    def _second_half(self, moment: Array, first: Array, root: Array) -> tuple[Array, Array]:
        """The exact second half, after `first` is rescaled to give uncorrelated channels of unit variance."""
        first = solve_triangular(root, np.linalg.qr((first @ root).T)[0], lower=True, trans="T").T
        rank, width = first.shape
        taps = len(self.full) // width
        half = product(self.full.reshape(-1, width), first.T).reshape(taps, width, taps * rank)
        gram = (first @ half).reshape(taps * rank, taps * rank)
        cross = product(moment.reshape(-1, width), first.T).reshape(len(moment), -1)
        return first, cho_solve(cho_factor(gram), cross.T).T.reshape(-1, rank)

    def _first_half(self, moment: Array, first: Array, second: Array, root: Array) -> Array:
        """A few steps of conjugate gradients, preconditioned as if the taps saw unrelated inputs."""

        def normal(direction: Array) -> Array:
            moved = product(second, direction).reshape(moment.shape)
            return product(second.T, product(moved, self.full).reshape(len(second), -1))

        left = np.linalg.pinv(second.T @ second, hermitian=True)
        residual = second.T @ moment.reshape(len(second), -1) - normal(first)
        direction = np.zeros_like(first)
        energy = 1.0
        for _ in range(3):
            eased = left @ cho_solve((root, True), residual.T, check_finite=False).T
            last = energy
            energy = float(np.vdot(residual, eased))
            direction = eased + energy / last * direction
            image = normal(direction)
            if energy <= 0 or (curvature := float(np.vdot(direction, image))) <= 0:
                break
            first = first + energy / curvature * direction
            residual = residual - energy / curvature * image
        return first
