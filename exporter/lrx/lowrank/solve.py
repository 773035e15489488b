"""The best pair for a layer, given rows of its input X and of the output Y that it should give.

    minimise  mean‖φ(X·Wᵀ + b) − φ(Y)‖²  +  λ·‖W − W₀‖²_D     over W of rank k

D is the diagonal of the inputs' covariance Σ, and λ grows with features per row, so that directions which the data
has not seen keep the trained weights W₀. When φ is the identity, this is reduced-rank regression: with
S = Σ + λD and B = Cov(Y, X) + λW₀D, the free solution is W* = B·S⁻¹, and the pair is its projection on the leading
directions of W*·S^½.

Rows of one input are much alike, so a fit can learn inputs by heart. Where unseen inputs show that it would, the
outputs are first pulled toward what a more cautious fit predicts.

A rectifier makes errors free where both outputs are negative. Then the same solution is repeated, each time with
the outputs moved to where those errors vanish (Zhang et al. 2016), and with momentum.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve

from lrx.core.blas import blas_threads_for, gram, product
from lrx.core.tensors import Array
from lrx.lowrank.metric import CovarianceMetric, Solution
from lrx.lowrank.svd import Spectrum, decompose

WIDEST = 10_000  # features; a wider layer's covariance would take gigabytes
_CAUTIONS = (1, 5, 25, 125, 625)  # multiples of λ
_BLOCK = 2**17  # numbers of a residual handled at a time, to stay in the cache


@dataclass(frozen=True)
class SolverOptions:
    shrinkage: float = 0.5  # λ = this × features / rows
    leak: float = 0.03  # what an error on a rectifier's flat side still costs; GELU and SiLU are not quite flat
    rounds: int = 6  # of refinement behind a rectifier


@dataclass(frozen=True, eq=False)
class Regression:
    prior: Array  # [outputs, features], the trained weights W₀
    x: Array  # [rows, features], centred
    effective_rows: float
    y: Array  # [rows, outputs]
    gate: Array | None = None  # [rows, outputs], what a rectifier sees when `y` is met
    validation: tuple[Array, Array] | None = None  # the x and y of inputs that no layer was fitted on


def weighted_spectrum(
    matrix: Array, x: Array, effective_rows: float, options: SolverOptions, rank: int | None = None
) -> Spectrum:
    """The spectrum of W·S^½ for centred rows `x`: the output directions that matter on this data."""
    ridge = _ridge(x, effective_rows, options)
    if x.shape[1] > min(len(x), WIDEST):  # the rows themselves are a smaller root of Σ
        seen = product(matrix.astype(np.float32), x.T) / np.sqrt(len(x))
        return decompose(np.hstack([seen, matrix * np.sqrt(ridge)], dtype=np.float32), rank)
    return decompose(product(matrix, CovarianceMetric(_covariance(x), ridge).root), rank)


def solve(problem: Regression, rank: int | None, taps: int, options: SolverOptions) -> Solution:
    """`rank` None refits the layer whole. `taps` is the width of a spatial pair's second half, and 1 otherwise.

    If the problem has validation rows, its `y` and `gate` may be changed in place.
    """
    x = problem.x
    bias = problem.y.mean(axis=0, dtype=np.float64)
    if x.shape[1] > WIDEST:
        return _projection(problem, bias, rank, taps, options)
    ridge = _ridge(x, problem.effective_rows, options)
    metric = CovarianceMetric(_covariance(x), ridge)
    prior = _guard_against_overfitting(problem, metric, ridge, bias)
    moment = product(problem.y.T, x) / len(x) + prior * ridge
    solution = metric.nearest(moment, bias, rank, taps, None)
    if problem.gate is None:
        return solution
    matrix = last_matrix = solution.matrix
    last_bias = bias
    for turn in range(options.rounds):
        momentum = turn / (turn + 2)
        ahead = matrix + momentum * (matrix - last_matrix)
        ahead_bias = solution.bias + momentum * (solution.bias - last_bias)
        slope, bias_slope = _gradient(ahead, ahead_bias, problem, options.leak)
        moment = product(ahead.astype(np.float32), metric.covariance) - slope + prior * ridge
        last_matrix = matrix
        last_bias = solution.bias
        solution = metric.nearest(moment, ahead_bias - bias_slope, rank, taps, solution)
        matrix = solution.matrix
    return solution


def _guard_against_overfitting(problem: Regression, metric: CovarianceMetric, ridge: Array, bias: Array) -> Array:
    """The prior to fit from. If a more cautious refit does better on the validation rows, `y` moves toward it."""
    if problem.validation is None:
        return problem.prior
    caution, cautious = _best_caution(problem, metric, ridge, bias)
    if caution == 1:
        return problem.prior
    move = product(problem.x, cautious.T.astype(np.float32))
    move += bias.astype(np.float32)
    move -= problem.y
    move *= 1 - 1 / caution
    for moved in (problem.y, problem.gate):
        if moved is not None:
            moved += move
    return cautious


def _best_caution(problem: Regression, metric: CovarianceMetric, ridge: Array, bias: Array) -> tuple[int, Array]:
    """The multiple of λ at which a whole refit does best on the validation rows, and that refit."""
    assert problem.validation is not None
    unseen_x, unseen_y = problem.validation
    unseen_y = unseen_y - bias
    pull = product(problem.y.T, problem.x) / len(problem.x)
    pull -= product(problem.prior.astype(np.float32), metric.covariance)
    least = np.inf
    best = (1, problem.prior)
    for caution in _CAUTIONS:
        with blas_threads_for(len(ridge)):
            root = metric.root if caution == 1 else np.linalg.cholesky(metric.covariance + np.diag(caution * ridge))
            matrix = problem.prior + cho_solve((root, True), pull.T, check_finite=False).T
        loss = float(np.square(product(unseen_x, matrix.T.astype(np.float32)) - unseen_y).sum())
        if loss >= least:
            break
        least = loss
        best = (caution, matrix)
    return best


def _gradient(matrix: Array, bias: Array, problem: Regression, leak: float) -> tuple[Array, Array]:
    """Of the mean loss behind the rectifier, for the matrix and for the bias."""
    assert problem.gate is not None
    x = problem.x
    bias = bias.astype(np.float32)
    residual = product(x, matrix.astype(np.float32).T)
    step = max(_BLOCK // len(bias), 1)
    for start in range(0, len(x), step):
        rows = slice(start, start + step)
        seen = problem.gate[rows]
        error = residual[rows]
        error += bias
        error -= problem.y[rows]
        error[:] = leak * error + (1 - leak) * (np.maximum(seen + error, 0) - np.maximum(seen, 0))
    return product(residual.T, x) / len(x), residual.mean(axis=0)


def _projection(problem: Regression, bias: Array, rank: int | None, taps: int, options: SolverOptions) -> Solution:
    """For a layer too wide to refit: its own weights, projected on the output directions that the data uses."""
    if rank is None:
        return Solution(problem.prior, None, bias)
    matrix = problem.prior.reshape(len(problem.prior) * taps, -1)
    second = weighted_spectrum(matrix, middle_tap(problem.x, taps), problem.effective_rows, options, rank).vectors
    return Solution(second.T @ matrix, second, bias)


def middle_tap(x: Array, taps: int) -> Array:
    """The columns that a spatial pair's first half sees."""
    return x.reshape(len(x), taps, -1)[:, taps // 2]


def _covariance(x: Array) -> Array:
    return np.asarray(gram(x) / len(x))


def _ridge(x: Array, effective_rows: float, options: SolverOptions) -> Array:
    """λD. The floor keeps dead channels, and the rounding in a float32 Σ, from making S singular."""
    variances = np.einsum("ij,ij->j", x, x).astype(np.float64) / len(x)
    strength = max(options.shrinkage * x.shape[1] / effective_rows, 1e-3)
    return strength * (variances + 1e-2 * (variances.mean() or 1.0))
