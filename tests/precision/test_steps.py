"""The steps of int8, one by one, against float64 NumPy."""

import numpy as np
import pytest

from lrx.graph.extraction import extract
from lrx.graph.layers import find_layers
from lrx.passes.qdq_activations import Range
from lrx.precision.pair_basis import find_pairs, with_balanced_pairs
from lrx.precision.ranges import best_range, measure_extremes
from lrx.precision.rounding import channel_scales, round_by_window, round_to_nearest, round_with_compensation
from lrx.precision.smoothing import smooth
from lrx.runtime.context import Context
from tests.graphs import model, normal, run

ONE_LAYER = "g (float[N, T, 16] x) => (float[N, T, 8] y) { y = MatMul(x, w) }"
UNEVEN = np.geomspace(0.1, 100, 16, dtype=np.float32)


def extremes_of(source, x, names=("x",)):
    return measure_extremes(source, names, find_layers(source), [{"x": part} for part in np.split(x, 2)], Context())


def in_uint8(values):
    """Rounded to 256 levels between the extremes."""
    step = np.ptp(values) / 255
    return np.rint(values / step) * step


@pytest.mark.parametrize("seed", range(3))
def test_rounding_to_nearest_is_within_half_a_step(seed):
    w = normal(6, 3, 3, 3, seed=seed) * np.float32([1e-3, 1, 50, 0, 1, 1]).reshape(-1, 1, 1, 1)
    rounded = round_to_nearest(w, 64)
    assert np.abs(rounded.values).max(axis=(1, 2, 3)).tolist() == [64, 64, 64, 0, 64, 64]
    assert (np.abs(rounded.values * rounded.broadcast_scale - w) <= 0.5001 * rounded.broadcast_scale).all()


@pytest.mark.parametrize("features", [40, 300])  # within one block of columns, and across three
def test_compensation_beats_nearest_on_unseen_correlated_inputs(features):
    mixing = normal(features, features, dtype=float) * np.geomspace(1, 0.01, features)[:, None]
    seen, unseen = (normal(2000, features, seed=seed, dtype=float) @ mixing for seed in (1, 2))
    w = normal(12, features)
    scale = channel_scales(w, 64)
    steps = round_with_compensation(w, scale, 64, np.linalg.cholesky(seen.T @ seen / 2000 + 1e-3 * np.eye(features)))
    errors = [np.mean((unseen @ (q * scale[:, None] - w).T) ** 2) for q in (steps, round_to_nearest(w, 64).values)]
    assert steps.dtype == np.int8 and np.abs(steps).max() <= 64 and errors[0] < 0.4 * errors[1]


def test_compensation_is_nearest_for_uncorrelated_inputs():
    w = normal(5, 20)
    steps = round_with_compensation(w, channel_scales(w, 64), 64, np.diag(np.arange(1.0, 21)))
    np.testing.assert_array_equal(steps, round_to_nearest(w, 64).values)


def test_extremes_are_those_of_each_channel_in_each_input():
    x = normal(6, 5, 16)
    found = extremes_of(model(ONE_LAYER, w=normal(16, 8)), x)["x"]
    np.testing.assert_array_equal([found.low, found.high], [x.min(axis=1), x.max(axis=1)])
    assert found.positions == 5


@pytest.mark.parametrize("kind", ["normal", "rectified", "negative", "heavy tails"])
def test_a_range_holds_zero_and_loses_no_more_than_the_extremes_do(kind):
    x = np.random.default_rng(0).laplace(size=(40000, 1, 16)).astype(np.float32)
    x = {"normal": normal(*x.shape), "rectified": np.maximum(x, 0), "negative": -np.abs(x), "heavy tails": x}[kind]
    found = best_range(extremes_of(model(ONE_LAYER, w=normal(16, 8)), x)["x"])
    assert found.zero_point == {"rectified": 0, "negative": 255}.get(kind, pytest.approx(128, abs=25))
    assert np.mean((found.rounded(x) - x) ** 2) <= 1.001 * np.mean((in_uint8(x) - x) ** 2)


def test_a_range_rounds_as_onnx_runtime_does():
    text = "g (float[N] x) => (float[N] y) { q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z) }"
    x = 3 * normal(500)
    (wanted,) = run(model(text, s=np.float32(0.03), z=np.uint8(77)), x=x)
    np.testing.assert_allclose(Range(0.03, 77).rounded(x), wanted, atol=1e-6)


@pytest.mark.parametrize(
    ("nodes", "function", "added"),
    [
        ("h = LayerNormalization(x, s, s)", lambda x, _: (x - x.mean(-1)[..., None]) / x.std(-1)[..., None] + 1, 0),
        ("a = MatMul(x, v) h = Relu(a)", lambda x, v: np.maximum(x @ v, 0), 0),
        ("a = Tanh(x) h = Mul(a, s)", lambda x, _: np.tanh(x), 1),
    ],
)
def test_smoothing_keeps_the_function_and_evens_out_the_channels(nodes, function, added):
    v, w, x = normal(16, 16), normal(16, 8) / UNEVEN[:, None], normal(20, 5, 16)
    source = model(ONE_LAYER.replace("y = MatMul(x, w)", f"{nodes} y = MatMul(h, w)"), s=UNEVEN, v=v * UNEVEN, w=w)
    smoothed = smooth(source, find_layers(source), extremes_of(source, x, ["x", "h"]))
    wanted = function(x.astype(float), v) * UNEVEN @ w
    np.testing.assert_allclose(run(smoothed.model, x=x)[0], wanted, atol=1e-3)
    assert len(smoothed.model.proto.graph.node) == len(source.proto.graph.node) + added

    name = find_layers(smoothed.model)[-1].input
    (h,) = run(extract(smoothed.model, [name]), x=x)
    np.testing.assert_allclose(smoothed.extremes[name].high, h.max(axis=1), rtol=1e-4, atol=1e-4)
    peaks = np.abs(h).max(axis=(0, 1))
    assert peaks.max() / peaks.min() < 50  # from 1,000


def test_a_balanced_pair_keeps_its_function_and_survives_rounding():
    text = """g (float[N, 32] x) => (float[N, 24] y) {
        ["fc.first"] h = Gemm<transB = 1>(x, a) ["fc.second"] y = Gemm<transB = 1>(h, u, b) }"""
    a, u, b, x = normal(16, 32) * UNEVEN[:, None], normal(24, 16) / UNEVEN, normal(24), normal(400, 32)
    source = model(text, a=a, u=u, b=b)
    balanced = with_balanced_pairs(source, find_pairs(find_layers(source)), [{"x": x}], Context())
    product = x.astype(float) @ a.T @ u.T
    np.testing.assert_allclose(run(balanced, x=x)[0], product + b, atol=2e-3)
    halves = [[layer.kernel.astype(float) for layer in find_layers(each)] for each in (balanced, source)]
    new, old = (np.mean((in_uint8(x @ first.T) @ second.T - product) ** 2) for first, second in halves)
    assert new < old / 100


def test_rounding_by_window_keeps_each_windows_sum_and_moves_no_weight_by_a_whole_step():
    kernel = normal(6, 5, 3, 3)
    scale = np.full(6, 0.1)
    errors = round_by_window(kernel, 64, scale).values - kernel / 0.1
    assert np.abs(errors.sum(axis=(2, 3))).max() <= 0.5 < np.abs(errors).max() < 1
