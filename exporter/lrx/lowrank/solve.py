"""The best pair for a layer, given rows of its input X and of the output T that it should give.

    minimise  mean‖φ(X·Wᵀ + b) − φ(T)‖²  +  λ·‖W − W₀‖²_D     over W of rank k

D is the diagonal of the inputs' covariance Σ, and λ grows with features per row, so that directions which the data
has not seen keep the trained weights W₀. When φ is the identity, this is reduced-rank regression: with
S = Σ + λD and B = Cov(T, X) + λW₀D, the free solution is W* = B·S⁻¹, and the pair is its projection on the leading
directions of W*·S^½.

Rows of one input are much alike, so a fit can learn inputs by heart. Where unseen inputs show that it would, the
targets are first pulled toward what a more cautious fit predicts.

A rectifier makes errors free where both outputs are negative. Then the same solution is repeated, each time with
the targets moved to where those errors vanish (Zhang et al. 2016), and with momentum.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_factor, cho_solve, solve_triangular

from lrx.core.tensors import Array
from lrx.lowrank.svd import Spectrum, decompose

WIDEST = 10_000  # features; a wider layer's covariance would take gigabytes
_SHRINKAGE = 0.5  # λ = this × features / rows
_LEAK = 0.03  # what an error on a rectifier's flat side still costs; GELU and SiLU are not quite flat
_ROUNDS = 6
_CAUTIONS = (1, 5, 25, 125, 625)  # multiples of λ
_BLOCK = 2**17  # numbers of a residual handled at a time, to stay in the cache


@dataclass(frozen=True, eq=False)
class Solution:
    """T ≈ X·matrixᵀ + bias, where `matrix` is second @ first, or `first` alone for a layer left whole."""

    first: Array
    second: Array | None
    bias: Array

    @property
    def matrix(self) -> Array:
        return self.first if self.second is None else (self.second @ self.first).reshape(len(self.bias), -1)


def weighted_spectrum(matrix: Array, x: Array, worth: float, rank: int | None = None) -> Spectrum:
    """The spectrum of W·S^½ for centred rows `x`: the output directions that matter on this data."""
    if x.shape[1] > min(len(x), WIDEST):  # the rows themselves are a smaller root of Σ
        seen = matrix.astype(np.float32) @ x.T / np.sqrt(len(x))
        return decompose(np.hstack([seen, matrix * np.sqrt(_ridge(x, worth))], dtype=np.float32), rank)
    return decompose(matrix @ np.linalg.cholesky(_covariance(x) + np.diag(_ridge(x, worth))), rank)


def solve(
    prior: Array,
    x: Array,
    worth: float,
    target: Array,
    gate: Array | None,
    rank: int | None,
    taps: int,
    unseen: tuple[Array, Array] | None = None,
) -> Solution:
    """Fit centred rows `x` [N, d], `worth` so many independent ones, to `target` [N, m], from the `prior` [m, d].

    `gate` [N, m] is what the rectifier sees when the target is met. `taps` is the width of a spatial pair's second
    half, and 1 for a channel pair. `rank` None refits the layer whole. With `unseen`, the x and target of inputs that
    no layer was fitted on, `target` and `gate` may be changed in place.
    """
    ridge, bias = _ridge(x, worth), target.mean(axis=0, dtype=np.float64)
    if x.shape[1] > WIDEST:
        return _projection(prior, x, worth, bias, rank, taps)
    metric = _Metric(_covariance(x), ridge)
    if unseen:
        caution, general = _general_weights(prior, x, target, metric, ridge, unseen[0], unseen[1] - bias)
        if caution > 1:
            prior, move = general, x @ general.T.astype(np.float32)
            move += bias.astype(np.float32)
            move -= target
            move *= 1 - 1 / caution
            for moved in (target,) if gate is None else (target, gate):
                moved += move
            del move
    moment = (target.T @ x) / len(x) + prior * ridge
    solution = metric.nearest(moment, bias, rank, taps, None)
    if gate is None:
        return solution
    matrix, last_matrix, last_bias = solution.matrix, solution.matrix, bias
    for turn in range(_ROUNDS):
        momentum = turn / (turn + 2)
        ahead = matrix + momentum * (matrix - last_matrix)
        ahead_bias = solution.bias + momentum * (solution.bias - last_bias)
        slope, bias_slope = _gradient(ahead, ahead_bias, x, target, gate)
        moment = ahead.astype(np.float32) @ metric.covariance - slope + prior * ridge
        last_matrix, last_bias = matrix, solution.bias
        solution = metric.nearest(moment, ahead_bias - bias_slope, rank, taps, solution)
        matrix = solution.matrix
    return solution


def _general_weights(
    prior: Array, x: Array, target: Array, metric: "_Metric", ridge: Array, unseen_x: Array, unseen_target: Array
) -> tuple[int, Array]:
    """The multiple of λ at which a whole refit does best on unseen inputs, and that refit."""
    pull = target.T @ x / len(x) - prior.astype(np.float32) @ metric.covariance
    best = (np.inf, 1, prior)
    for caution in _CAUTIONS:
        root = metric.root if caution == 1 else np.linalg.cholesky(metric.covariance + np.diag(caution * ridge))
        matrix = prior + cho_solve((root, True), pull.T, check_finite=False).T
        loss = float(np.square(unseen_x @ matrix.T.astype(np.float32) - unseen_target).sum())
        if loss >= best[0]:
            break
        best = (loss, caution, matrix)
    return best[1:]


class _Metric:
    """Distances between weight matrices, as ‖(W − W*)·S^½‖."""

    def __init__(self, covariance: Array, ridge: Array) -> None:
        self.covariance = covariance
        self.full = covariance + np.diag(ridge)  # S, in float64
        self.root = np.linalg.cholesky(self.full)

    def nearest(self, moment: Array, bias: Array, rank: int | None, taps: int, start: Solution | None) -> Solution:
        """The matrix of this rank and form that is nearest to W* = moment·S⁻¹."""
        if taps > 1 and rank:
            return Solution(*self._spatial(moment, rank, taps, start), bias)
        whitened = solve_triangular(self.root, moment.T, lower=True, check_finite=False).T
        second = None
        if rank and start is not None:  # near the last answer, one step of subspace iteration is enough
            second = np.linalg.qr(whitened @ (whitened.T @ start.second))[0]
        elif rank:
            second = decompose(whitened, rank).vectors
        kept = whitened if second is None else second.T @ whitened
        return Solution(solve_triangular(self.root, kept.T, lower=True, trans="T", check_finite=False).T, second, bias)

    def _spatial(self, moment: Array, rank: int, taps: int, start: Solution | None) -> tuple[Array, Array]:
        """Alternating least squares. The taps share the first half, so there is no closed form."""
        width = len(self.full) // taps
        column = np.mean([self.full[i : i + width, i : i + width] for i in range(0, len(self.full), width)], axis=0)
        root = np.linalg.cholesky(column)
        if start is None or start.second is None:
            free = cho_solve((self.root, True), moment.T, check_finite=False).T.reshape(-1, width)
            first = decompose(free @ root, rank).vectors.T @ free
            first, second = self._second_half(moment, first, root)
        else:
            first, second = start.first, start.second
        for _ in range(1 if start else 2):
            first, second = self._second_half(moment, self._first_half(moment, first, second, root), root)
        return first, second

    def _second_half(self, moment: Array, first: Array, root: Array) -> tuple[Array, Array]:
        """The exact second half, after `first` is rescaled to give uncorrelated channels of unit variance."""
        first = solve_triangular(root, np.linalg.qr((first @ root).T)[0], lower=True, trans="T").T
        rank, width = first.shape
        taps = len(self.full) // width
        half = (self.full.reshape(-1, width) @ first.T).reshape(taps, width, taps * rank)
        gram = (first @ half).reshape(taps * rank, taps * rank)
        cross = (moment.reshape(-1, width) @ first.T).reshape(len(moment), -1)
        return first, cho_solve(cho_factor(gram), cross.T).T.reshape(-1, rank)

    def _first_half(self, moment: Array, first: Array, second: Array, root: Array) -> Array:
        """A few steps of conjugate gradients, preconditioned as if the taps saw unrelated inputs."""

        def normal(direction: Array) -> Array:
            return second.T @ ((second @ direction).reshape(moment.shape) @ self.full).reshape(len(second), -1)

        left = np.linalg.pinv(second.T @ second, hermitian=True)
        residual = second.T @ moment.reshape(len(second), -1) - normal(first)
        direction, energy = np.zeros_like(first), 1.0
        for _ in range(3):
            eased = left @ cho_solve((root, True), residual.T, check_finite=False).T
            energy, last = float(np.vdot(residual, eased)), energy
            direction = eased + energy / last * direction
            image = normal(direction)
            if energy <= 0 or (curvature := float(np.vdot(direction, image))) <= 0:
                break
            first, residual = first + energy / curvature * direction, residual - energy / curvature * image
        return first


def _gradient(matrix: Array, bias: Array, x: Array, target: Array, gate: Array) -> tuple[Array, Array]:
    """Of the mean loss behind the rectifier, for the matrix and for the bias."""
    matrix, bias = matrix.astype(np.float32), bias.astype(np.float32)
    residual = np.empty_like(target)
    np.matmul(x, matrix.T, out=residual)
    step = max(_BLOCK // len(bias), 1)
    for start in range(0, len(x), step):
        error, seen = residual[start : start + step], gate[start : start + step]
        error += bias
        error -= target[start : start + step]
        error[:] = _LEAK * error + (1 - _LEAK) * (np.maximum(seen + error, 0) - np.maximum(seen, 0))
    return residual.T @ x / len(x), residual.mean(axis=0)


def _projection(prior: Array, x: Array, worth: float, bias: Array, rank: int | None, taps: int) -> Solution:
    """For a layer too wide to refit: its own weights, projected on the output directions that the data uses."""
    if rank is None:
        return Solution(prior, None, bias)
    matrix = prior.reshape(len(prior) * taps, -1)
    second = weighted_spectrum(matrix, middle_tap(x, taps), worth, rank).vectors
    return Solution(second.T @ matrix, second, bias)


def middle_tap(x: Array, taps: int) -> Array:
    """The columns that a spatial pair's first half sees."""
    return x.reshape(len(x), taps, -1)[:, taps // 2]


def _covariance(x: Array) -> Array:
    return np.asarray(x.T @ x / len(x))


def _ridge(x: Array, worth: float) -> Array:
    """λD. The floor keeps dead channels, and the rounding in a float32 Σ, from making S singular."""
    variances = np.einsum("ij,ij->j", x, x).astype(np.float64) / len(x)
    strength = max(_SHRINKAGE * x.shape[1] / worth, 1e-3)
    return strength * (variances + 1e-2 * (variances.mean() or 1.0))
