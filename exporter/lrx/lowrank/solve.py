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

import math
from dataclasses import dataclass

from lrx.algebra.matrices import Matrix, as_float32, as_float64, cast, gram, in_numpy, namespace, product
from lrx.lowrank.metric import CovarianceMetric, Solution
from lrx.lowrank.svd import Spectrum, decompose

WIDEST = 10_000  # features; a wider layer's covariance would take gigabytes
_CAUTIONS = (1, 5, 25, 125, 625)  # multiples of λ
_LEAST_CURVATURE = 0.3  # of a channel that is never active; with less, the steps overshoot
_CHECKED_ROWS = 4096  # on which a round must lower the loss
_SINGLE_PRECISION = 512  # features; beyond them λ is large enough for S to be solved in float32
_MEMORY_BLOCK = 2**22  # numbers of a residual that are held at a time
_CACHE_BLOCK = 2**16  # and those that are worked on at a time, on a CPU


@dataclass(frozen=True)
class SolverOptions:
    shrinkage: float = 0.5  # λ = this × features / rows
    leak: float = 0.03  # what an error on a rectifier's flat side still costs; GELU and SiLU are not quite flat
    rounds: int = 2  # of refinement behind a rectifier; a layer that stays whole gets half as many


@dataclass(frozen=True, eq=False)
class Regression:
    prior: Matrix  # [outputs, features], the trained weights W₀
    x: Matrix  # [rows, features], centred
    effective_rows: float
    y: Matrix  # [rows, outputs]
    gate: Matrix | None = None  # [rows, outputs], what a rectifier sees when `y` is met
    validation: tuple[Matrix, Matrix] | None = None  # the x and y of inputs that no layer was fitted on
    importance: Matrix | float = 1.0  # [outputs], how much an error behind the rectifier counts


def weighted_spectrum(
    matrix: Matrix, x: Matrix, effective_rows: float, options: SolverOptions, rank: int | None = None
) -> Spectrum:
    """The spectrum of W·S^½ for centred rows `x`: the output directions that matter on this data."""
    ridge = _ridge(x, effective_rows, options)
    if x.shape[1] > min(len(x), WIDEST):  # the rows themselves are a smaller root of Σ
        xp = namespace(x)
        seen = as_float64(product(as_float32(matrix), x.T)) / math.sqrt(len(x))
        return decompose(xp.hstack([as_float32(seen), as_float32(matrix * xp.sqrt(ridge))]), rank)
    root = CovarianceMetric(_covariance(x), ridge).root
    return decompose(product(cast(matrix, root.dtype), root), rank)


def solve(problem: Regression, rank: int | None, taps: int, options: SolverOptions) -> Solution:
    """`rank` None refits the layer whole. `taps` is the width of a spatial pair's second half, and 1 otherwise.

    If the problem has validation rows, its `y` and `gate` may be changed in place.
    """
    x = problem.x
    xp = namespace(x)
    bias = problem.y.mean(axis=0, dtype=xp.float64)
    if x.shape[1] > WIDEST:
        return _projection(problem, bias, rank, taps, options)
    metric = CovarianceMetric(_covariance(x), _ridge(x, problem.effective_rows, options))
    prior, cross = _guard_against_overfitting(problem, metric, product(problem.y.T, x) / len(x), bias)
    moment = cross + prior * metric.ridge
    if problem.gate is None:
        return metric.nearest(moment, bias, rank, taps, None)

    active = (problem.gate[_checked_rows(problem)] > 0).mean(axis=0, dtype=xp.float64)
    curvature = _LEAST_CURVATURE + (1 - _LEAST_CURVATURE) * active
    weights = xp.sqrt(curvature * problem.importance)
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
    problem: Regression, metric: CovarianceMetric, cross: Matrix, bias: Matrix
) -> tuple[Matrix, Matrix]:
    """The prior and the Cov(Y, X) to fit from. If a more cautious refit does better on the validation rows, `y` moves
    toward it."""
    caution, cautious = _best_caution(problem, metric, cross, bias) if problem.validation else (1, problem.prior)
    if caution == 1:
        return problem.prior, cross
    share = 1 - 1 / caution
    whole = Solution(as_float32(cautious), None, bias)
    for rows in _blocks(problem):
        move = whole.predict(problem.x[rows])
        move -= problem.y[rows]
        move *= share
        problem.y[rows] += move
        if problem.gate is not None:
            problem.gate[rows] += move
    return cautious, cross + share * (metric.times_covariance(cautious) - cross)


def _best_caution(problem: Regression, metric: CovarianceMetric, cross: Matrix, bias: Matrix) -> tuple[int, Matrix]:
    """The multiple of λ at which a whole refit does best on the validation rows, and that refit."""
    assert problem.validation is not None
    unseen_x, unseen_y = problem.validation
    unseen_y = unseen_y - as_float32(bias)
    pull = cross - metric.times_covariance(problem.prior)
    least = math.inf
    best = (1, problem.prior)
    for caution in _CAUTIONS:
        matrix = problem.prior + metric.with_ridge_times(caution).divide(pull)
        loss = float(((product(unseen_x, as_float32(matrix.T)) - unseen_y) ** 2).sum(dtype=namespace(pull).float64))
        if loss >= least:
            break
        least = loss
        best = (caution, matrix)
    return best


def _gradient(solution: Solution, problem: Regression, leak: float) -> tuple[Matrix, Matrix]:
    """Of the mean loss behind the rectifier, for the matrix and for the bias."""
    assert problem.gate is not None
    xp = namespace(problem.x)
    slope = xp.zeros(problem.prior.shape, dtype=xp.float32, device=problem.x.device)
    bias_slope = xp.zeros(len(slope), dtype=xp.float64, device=problem.x.device)
    step = max(_CACHE_BLOCK // len(slope), 1) if in_numpy(slope) else len(problem.x)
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
    losses = leak * error**2 + (1 - leak) * rectified_error(error, problem.gate[rows]) ** 2
    return float((problem.importance * losses.sum(axis=0, dtype=namespace(losses).float64)).sum())


def rectified_error(error: Matrix, gate: Matrix) -> Matrix:
    """What is left of an `error` behind a rectifier that should see `gate`."""
    return (gate + error).clip(min=0) - gate.clip(min=0)


def _checked_rows(problem: Regression) -> slice:
    return slice(None, None, max(len(problem.x) // _CHECKED_ROWS, 1))


def _blocks(problem: Regression) -> list[slice]:
    """The rows in parts, so that no further array is as large as `y`."""
    step = max(_MEMORY_BLOCK // problem.y.shape[1], 1)
    return [slice(start, start + step) for start in range(0, len(problem.x), step)]


def _projection(problem: Regression, bias: Matrix, rank: int | None, taps: int, options: SolverOptions) -> Solution:
    """For a layer too wide to refit: its own weights, projected on the output directions that the data uses."""
    if rank is None:
        return Solution(problem.prior, None, bias)
    matrix = problem.prior.reshape(len(problem.prior) * taps, -1)
    second = weighted_spectrum(matrix, middle_tap(problem.x, taps), problem.effective_rows, options, rank).vectors
    return Solution(second.T @ as_float64(matrix), second, bias)


def middle_tap(x: Matrix, taps: int) -> Matrix:
    """The columns that a spatial pair's first half sees."""
    return x.reshape(len(x), taps, -1)[:, taps // 2]


def _covariance(x: Matrix) -> Matrix:
    return (as_float32 if x.shape[1] > _SINGLE_PRECISION else as_float64)(gram(x) / len(x))


def _ridge(x: Matrix, effective_rows: float, options: SolverOptions) -> Matrix:
    """λD. The floor keeps dead channels, and the rounding in a float32 Σ, from making S singular."""
    variances = as_float64(namespace(x).einsum("ij,ij->j", x, x)) / len(x)
    strength = max(options.shrinkage * x.shape[1] / effective_rows, 1e-3)
    return strength * (variances + 1e-2 * (variances.mean() or 1.0))
