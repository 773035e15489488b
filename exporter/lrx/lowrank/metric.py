"""The low-rank matrix nearest to a given one, where distance is measured by the error on the layer's inputs."""

from dataclasses import dataclass

from lrx.algebra.cholesky import cholesky, solve_factorised, solve_positive, solve_triangular
from lrx.algebra.matrices import Matrix, add_to_diagonal, as_float32, cast, namespace, product
from lrx.lowrank.svd import decompose


@dataclass(frozen=True, eq=False)
class Solution:
    """Y ≈ X·matrixᵀ + bias, where `matrix` is second @ first, or `first` alone for a layer left whole."""

    first: Matrix
    second: Matrix | None
    bias: Matrix

    @property
    def matrix(self) -> Matrix:
        return self.first if self.second is None else product(self.second, self.first).reshape(len(self.bias), -1)

    def predict(self, x: Matrix) -> Matrix:
        """float32 [rows, outputs]. A pair's halves are applied in turn, which is quicker than their product."""
        first = as_float32(self.first)
        y = product(x.reshape(-1, first.shape[1]), first.T).reshape(len(x), -1)
        if self.second is not None:
            y = product(y, as_float32(self.second).reshape(len(self.bias), -1).T)
        y += as_float32(self.bias)
        return y

    def with_rows_divided(self, divisors: Matrix) -> "Solution":
        """Each output's weights are divided. The bias stays."""
        last = self.first if self.second is None else self.second
        divided = cast((last.reshape(len(divisors), -1) / divisors[:, None]).reshape(last.shape), last.dtype)
        return Solution(divided, None, self.bias) if self.second is None else Solution(self.first, divided, self.bias)


class CovarianceMetric:
    """Distances between weight matrices, as ‖(W − W*)·S^½‖ with S = Σ + diag(ridge). It computes in Σ's type."""

    def __init__(self, covariance: Matrix, ridge: Matrix) -> None:
        """`covariance` is overwritten."""
        self.ridge = cast(ridge, covariance.dtype)
        self.full = covariance  # S
        add_to_diagonal(self.full, self.ridge)
        self.root = cholesky(self.full.T)
        self._xp = namespace(covariance)

    def with_ridge_times(self, factor: float) -> "CovarianceMetric":
        return self if factor == 1 else CovarianceMetric(self.full - self._xp.diag(self.ridge), factor * self.ridge)

    def times_covariance(self, matrix: Matrix) -> Matrix:
        """matrix·Σ."""
        matrix = cast(matrix, self.full.dtype)
        return product(matrix, self.full) - matrix * self.ridge

    def divide(self, matrix: Matrix) -> Matrix:
        """matrix·S⁻¹."""
        return solve_factorised(self.root, cast(matrix.T, self.root.dtype)).T

    def nearest(self, moment: Matrix, bias: Matrix, rank: int | None, taps: int, start: Solution | None) -> Solution:
        """The matrix of this rank and form that is nearest to W* = moment·S⁻¹."""
        moment = cast(moment, self.root.dtype)
        if taps > 1 and rank:
            return Solution(*self._spatial(moment, rank, taps, start), bias)
        whitened = solve_triangular(self.root, moment.T).T
        second = None
        if rank and start is not None and start.second is not None:
            # Near the last answer, one step of subspace iteration is enough.
            second = self._xp.linalg.qr(product(whitened, product(whitened.T, start.second)))[0]
        elif rank:
            second = cast(decompose(whitened, rank).vectors, moment.dtype)
        kept = whitened if second is None else product(second.T, whitened)
        return Solution(solve_triangular(self.root, kept.T, transposed=True).T, second, bias)

    def _spatial(self, moment: Matrix, rank: int, taps: int, start: Solution | None) -> tuple[Matrix, Matrix]:
        """Alternating least squares. The taps share the first half, so there is no closed form."""
        width = len(self.full) // taps
        columns = [self.full[i : i + width, i : i + width] for i in range(0, len(self.full), width)]
        root = cholesky(self._xp.stack(columns).mean(axis=0))
        if start is None or start.second is None:
            free = self.divide(moment).reshape(-1, width)
            first = product(cast(decompose(product(free, root), rank).vectors.T, free.dtype), free)
            first, second = self._second_half(moment, first, root)
        else:
            first = start.first
            second = start.second
        for _ in range(1 if start else 2):
            first, second = self._second_half(moment, self._first_half(moment, first, second, root), root)
        return first, second

    def _second_half(self, moment: Matrix, first: Matrix, root: Matrix) -> tuple[Matrix, Matrix]:
        """The exact second half, after `first` is rescaled to give uncorrelated channels of unit variance."""
        first = solve_triangular(root, self._xp.linalg.qr((first @ root).T)[0], transposed=True).T
        rank, width = first.shape
        taps = len(self.full) // width
        half = product(self.full.reshape(-1, width), first.T).reshape(taps, width, taps * rank)
        gram = (first @ half).reshape(taps * rank, taps * rank)
        cross = product(moment.reshape(-1, width), first.T).reshape(len(moment), -1)
        return first, solve_positive(gram, cross.T).T.reshape(-1, rank)

    def _first_half(self, moment: Matrix, first: Matrix, second: Matrix, root: Matrix) -> Matrix:
        """A few steps of conjugate gradients, preconditioned as if the taps saw unrelated inputs."""

        def normal(direction: Matrix) -> Matrix:
            moved = product(second, direction).reshape(moment.shape)
            return product(second.T, product(moved, self.full).reshape(len(second), -1))

        left = self._xp.linalg.pinv(second.T @ second, rtol=1e-15, hermitian=True)
        residual = second.T @ moment.reshape(len(second), -1) - normal(first)
        direction = self._xp.zeros_like(first)
        energy = 1.0
        for _ in range(3):
            eased = left @ solve_factorised(root, residual.T).T
            last = energy
            energy = _inner(residual, eased)
            direction = eased + energy / last * direction
            image = normal(direction)
            if energy <= 0 or (curvature := _inner(direction, image)) <= 0:
                break
            first = first + energy / curvature * direction
            residual = residual - energy / curvature * image
        return first


def _inner(left: Matrix, right: Matrix) -> float:
    return float(namespace(left).vdot(left.ravel(), right.ravel()))
