"""The best pair for a layer, given rows of its input X and of the output Y that it should give.

    minimise  mean‖φ(X·Wᵀ + b) − φ(Y)‖²  +  λ·‖W − W₀‖²_D     over W of rank k

D is the diagonal of the inputs' covariance Σ, and λ grows with features per row, so that directions which the data
has not seen keep the trained weights W₀. When φ is the identity, this is reduced-rank regression: with
S = Σ + λD and B = Cov(Y, X) + λW₀D, the free solution is W* = B·S⁻¹, and the pair is its projection on the leading
directions of W*·S^½.

Rows of one input are much alike, so a fit can learn inputs by heart. Where unseen inputs show that it would, the
outputs are first pulled toward what a more cautious fit predicts.

A rectifier makes errors free where both outputs are negative. Then the same solution is repeated, each time with
the outputs moved to where those errors vanish (Zhang et al. 2016). A channel that is seldom active has a flatter loss,
so it counts for less and takes longer steps. Two rounds are then enough.
"""

from dataclasses import dataclass

import numpy as np

from lrx.core.blas import gram, product
from lrx.core.tensors import Array
from lrx.lowrank.metric import CovarianceMetric, Solution
from lrx.lowrank.svd import Spectrum, decompose

WIDEST = 10_000  # features; a wider layer's covariance would take gigabytes
_CAUTIONS = (1, 5, 25, 125, 625)  # multiples of λ
_LEAST_CURVATURE = 0.3  # of a channel that is never active; with less, the steps overshoot
_CHECKED_ROWS = 4096  # on which a round must lower the loss
_SINGLE_PRECISION = 512  # features; beyond them λ is large enough for S to be solved in float32
_MEMORY_BLOCK = 2**22  # numbers of a residual that are held at a time
_CACHE_BLOCK = 2**16  # and those that are worked on at a time


@dataclass(frozen=True)
class SolverOptions:
    shrinkage: float = 0.5  # λ = this × features / rows
    leak: float = 0.03  # what an error on a rectifier's flat side still costs; GELU and SiLU are not quite flat
    rounds: int = 2  # of refinement behind a rectifier; a layer that stays whole gets half as many


@dataclass(frozen=True, eq=False)
class Regression:
    prior: Array  # [outputs, features], the trained weights W₀
    x: Array  # [rows, features], centred
    effective_rows: float
    y: Array  # [rows, outputs]
    gate: Array | None = None  # [rows, outputs], what a rectifier sees when `y` is met
    validation: tuple[Array, Array] | None = None  # the x and y of inputs that no layer was fitted on
    importance: Array | float = 1.0  # [outputs], how much an error behind the rectifier counts


def weighted_spectrum(
    matrix: Array, x: Array, effective_rows: float, options: SolverOptions, rank: int | None = None
) -> Spectrum:
    """The spectrum of W·S^½ for centred rows `x`: the output directions that matter on this data."""
    ridge = _ridge(x, effective_rows, options)
    if x.shape[1] > min(len(x), WIDEST):  # the rows themselves are a smaller root of Σ
        seen = product(matrix.astype(np.float32), x.T) / np.sqrt(len(x))
        return decompose(np.hstack([seen, matrix * np.sqrt(ridge)], dtype=np.float32), rank)
    root = CovarianceMetric(_covariance(x), ridge).root
    return decompose(product(matrix.astype(root.dtype), root), rank)


def solve(problem: Regression, rank: int | None, taps: int, options: SolverOptions) -> Solution:
    """`rank` None refits the layer whole. `taps` is the width of a spatial pair's second half, and 1 otherwise.

    If the problem has validation rows, its `y` and `gate` may be changed in place.
    """
    x = problem.x
    bias = problem.y.mean(axis=0, dtype=np.float64)
    if x.shape[1] > WIDEST:
        return _projection(problem, bias, rank, taps, options)
    metric = CovarianceMetric(_covariance(x), _ridge(x, problem.effective_rows, options))
    prior, cross = _guard_against_overfitting(problem, metric, product(problem.y.T, x) / len(x), bias)
    moment = cross + prior * metric.ridge
    if problem.gate is None:
        return metric.nearest(moment, bias, rank, taps, None)

    curvature = _LEAST_CURVATURE + (1 - _LEAST_CURVATURE) * (problem.gate[_checked_rows(problem)] > 0).mean(axis=0)
    weights = np.sqrt(curvature * problem.importance)
    weighted = metric.nearest(moment * weights[:, None], bias, rank, taps, None)
    best = weighted.with_rows_divided(weights)
    least = _loss(best, problem, options.leak)
    for _ in range(options.rounds if rank else options.rounds // 2):
        matrix = best.matrix
        slope, bias_slope = _gradient(best, problem, options.leak)
        moment = product(matrix, metric.full) - (slope + (matrix - prior) * metric.ridge) / curvature[:, None]
        weighted = metric.nearest(moment * weights[:, None], best.bias - bias_slope / curvature, rank, taps, weighted)
        solution = weighted.with_rows_divided(weights)
        if (loss := _loss(solution, problem, options.leak)) >= least:
            break
        best = solution
        least = loss
    return best


def _guard_against_overfitting(
    problem: Regression, metric: CovarianceMetric, cross: Array, bias: Array
) -> tuple[Array, Array]:
    """The prior and the Cov(Y, X) to fit from. If a more cautious refit does better on the validation rows, `y` moves
    toward it."""
    caution, cautious = _best_caution(problem, metric, cross, bias) if problem.validation else (1, problem.prior)
    if caution == 1:
        return problem.prior, cross
    share = 1 - 1 / caution
    whole = Solution(cautious.astype(np.float32), None, bias)
    for rows in _blocks(problem):
        move = whole.predict(problem.x[rows])
        move -= problem.y[rows]
        move *= share
        problem.y[rows] += move
        if problem.gate is not None:
            problem.gate[rows] += move
    return cautious, cross + share * (metric.times_covariance(cautious) - cross)


def _best_caution(problem: Regression, metric: CovarianceMetric, cross: Array, bias: Array) -> tuple[int, Array]:
    """The multiple of λ at which a whole refit does best on the validation rows, and that refit."""
    assert problem.validation is not None
    unseen_x, unseen_y = problem.validation
    unseen_y = unseen_y - bias.astype(np.float32)
    pull = cross - metric.times_covariance(problem.prior)
    least = np.inf
    best = (1, problem.prior)
    for caution in _CAUTIONS:
        matrix = problem.prior + metric.with_ridge_times(caution).divide(pull)
        loss = float(np.square(product(unseen_x, matrix.T.astype(np.float32)) - unseen_y).sum(dtype=np.float64))
        if loss >= least:
            break
        least = loss
        best = (caution, matrix)
    return best


def _gradient(solution: Solution, problem: Regression, leak: float) -> tuple[Array, Array]:
    """Of the mean loss behind the rectifier, for the matrix and for the bias."""
    assert problem.gate is not None
    slope = np.zeros(problem.prior.shape, np.float32)
    bias_slope = np.zeros(len(slope))
    step = max(_CACHE_BLOCK // len(slope), 1)
    for rows in _blocks(problem):
        errors = solution.predict(problem.x[rows])
        for start in range(0, len(errors), step):
            part = slice(start, start + step)
            error = errors[part]
            error -= problem.y[rows][part]
            error[:] = leak * error + (1 - leak) * rectified_error(error, problem.gate[rows][part])
        slope += product(errors.T, problem.x[rows])
        bias_slope += errors.sum(axis=0)
    return slope / len(problem.x), bias_slope / len(problem.x)


def _loss(solution: Solution, problem: Regression, leak: float) -> float:
    assert problem.gate is not None
    rows = _checked_rows(problem)
    error = solution.predict(problem.x[rows]) - problem.y[rows]
    losses = leak * np.square(error) + (1 - leak) * np.square(rectified_error(error, problem.gate[rows]))
    return float(np.sum(problem.importance * losses.sum(axis=0, dtype=np.float64)))


def rectified_error(error: Array, gate: Array) -> Array:
    """What is left of an `error` behind a rectifier that should see `gate`."""
    return np.asarray(np.maximum(gate + error, 0) - np.maximum(gate, 0))


def _checked_rows(problem: Regression) -> slice:
    return slice(None, None, max(len(problem.x) // _CHECKED_ROWS, 1))


def _blocks(problem: Regression) -> list[slice]:
    """The rows in parts, so that no further array is as large as `y`."""
    step = max(_MEMORY_BLOCK // problem.y.shape[1], 1)
    return [slice(start, start + step) for start in range(0, len(problem.x), step)]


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
    return np.asarray(gram(x) / len(x), np.float32 if x.shape[1] > _SINGLE_PRECISION else np.float64)


def _ridge(x: Array, effective_rows: float, options: SolverOptions) -> Array:
    """λD. The floor keeps dead channels, and the rounding in a float32 Σ, from making S singular."""
    variances = np.einsum("ij,ij->j", x, x).astype(np.float64) / len(x)
    strength = max(options.shrinkage * x.shape[1] / effective_rows, 1e-3)
    return strength * (variances + 1e-2 * (variances.mean() or 1.0))
