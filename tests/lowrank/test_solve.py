import numpy as np
import pytest
from scipy.optimize import minimize

from lrx.lowrank import solve as solving
from lrx.lowrank.svd import decompose
from tests.algebras import ALGEBRAS, run_strictly
from tests.graphs import normal, truncated

pytestmark = pytest.mark.parametrize("algebra", ALGEBRAS)


def solve(algebra, prior, x, y, gate, rank, taps):
    regression = solving.Regression(prior, x, len(x), y, gate)
    return run_strictly(algebra, solving.solve, regression, rank, taps, solving.SolverOptions())


def problem(features=12, outputs=8, rows=4000):
    x = normal(rows, features) @ (normal(features, features) * 0.7 ** np.arange(features, dtype=np.float32)).T
    x -= x.mean(axis=0)
    w = normal(outputs, features, seed=1).astype(float)
    return w, x, (x @ w.T + 1).astype(np.float32)


def error(found, x, target):
    return np.mean((x @ found.matrix.T + found.bias - target) ** 2)


@pytest.mark.parametrize("shape", [(40, 25), (25, 40), (320, 302)])
def test_the_decomposition_is_numpys(algebra, shape, monkeypatch):
    monkeypatch.setattr("lrx.algebra.matrices._LARGE", 300)
    matrix = normal(*shape)
    spectrum = run_strictly(algebra, decompose, matrix, 10)
    values = np.linalg.svd(matrix.astype(float), compute_uv=False)
    np.testing.assert_allclose(spectrum.vectors @ (spectrum.vectors.T @ matrix), truncated(matrix, 10), atol=1e-8)
    assert spectrum.relative_error(10) == pytest.approx(np.linalg.norm(values[10:]) / np.linalg.norm(values))


@pytest.mark.parametrize("widest", [10_000, 4])
def test_a_linear_fit_reaches_the_best_that_its_rank_can(algebra, widest, monkeypatch):
    monkeypatch.setattr(solving, "WIDEST", widest)
    w, x, target = problem()
    best = np.mean((truncated(target - 1, 3) + 1 - target) ** 2)
    assert error(solve(algebra, w, x, target, None, 3, 1), x, target) == pytest.approx(best, rel=0.01)
    assert best < np.mean((x @ truncated(w, 3).T + 1 - target) ** 2) / 2


def test_a_spatial_fit_matches_a_general_optimiser(algebra):
    w, x, target = problem(outputs=3, rows=500)

    def loss(p):
        return np.mean((x @ (p[:18].reshape(9, 2) @ p[18:].reshape(2, 4)).reshape(3, 12).T + 1 - target) ** 2)

    best = min(minimize(loss, normal(26, seed=seed)).fun for seed in range(2))
    assert error(solve(algebra, w, x, target, None, 2, 3), x, target) < 1.15 * best


def test_knowing_of_the_rectifier_lowers_the_error_behind_it(algebra):
    w, x, target = problem(outputs=30)
    gate = target - 1 - np.float32(3) * target.std(axis=0) * (np.arange(30) > 3)  # most outputs are nearly always off
    blind, aware = (solve(algebra, w, x, target, each, 3, 1) for each in (None, gate))
    errors = [
        np.mean((np.maximum(gate + x @ s.matrix.T + s.bias - target, 0) - np.maximum(gate, 0)) ** 2)
        for s in (blind, aware)
    ]
    assert errors[1] < 0.8 * errors[0]


def test_dead_channels_and_few_rows_keep_the_trained_weights(algebra):
    w, x, _ = problem(features=50, rows=10)
    x[:, :20] = 0
    np.testing.assert_allclose(solve(algebra, w, x, (x @ w.T).astype(np.float32), None, 8, 1).matrix, w, atol=1e-3)
