"""Novelty, against float64 NumPy on PyTorch's own activations, and on models that have no BatchNorm."""

import json

import numpy as np
import onnx
import pytest
import torch

import lrx
from lrx.mcbn.rejection import threshold
from lrx.metrics.surprise import fit_surprise
from tests.graphs import normal, run, saved
from tests.networks import norms

TOKENS = """net (float[N, T, 6] x, int64[N, T] attention_mask) => (float[N, 3] y) {
    a = MatMul(x, w1) b = LayerNormalization(a, g) c = MatMul(b, w2) d = Relu(c)
    m = Cast<to = 1>(attention_mask) row = Unsqueeze(m, one) sum = MatMul(row, d) flat = Flatten(sum)
    count = ReduceSum(m, one) mean = Div(flat, count) y = MatMul(mean, w3)
}"""


def surprise(held, scores):
    found = fit_surprise(np.sort(held))
    ends = np.append(found.knots, found.knots[-1] + 1e6 * found.widths[-1])
    return np.interp(scores, ends, np.append(0, np.cumsum(found.rises * np.append(np.ones(len(ends) - 2), 1e6))))


def distances(net, stats, x):
    seen = []
    layers = [each for each in net.modules() if isinstance(each, torch.nn.Conv2d | torch.nn.Linear)]
    hooks = [each.register_forward_pre_hook(lambda _, given: seen.append(given[0].double())) for each in layers]
    with torch.no_grad():
        net.eval()(torch.from_numpy(x))
    for hook in hooks:
        hook.remove()
    pieces = []
    for values, probe in zip(seen, json.loads(str(stats["novelty_probes"])), strict=False):
        values = values.numpy()[:, :: probe["step"]]
        if values.ndim == 2:
            pieces.append(values)
            continue
        mean = values.mean(axis=(2, 3))
        var = values.var(axis=(2, 3))
        var += 1e-3 * var.mean(axis=1, keepdims=True) + 1e-6 * mean**2
        pieces += [mean / np.sqrt(var), np.log(var)]
    z = (np.hstack(pieces)[:, : len(stats["novelty_centre"])] - stats["novelty_centre"]) / stats["novelty_scale"]
    axes = stats["novelty_axes"].astype(np.float64)
    *variances, rest = stats["novelty_variances"]
    squared = ((z @ axes) ** 2 / variances).sum(axis=1) + np.square(z - z @ axes @ axes.T).sum(axis=1) / rest
    features = seen[-1].numpy() - stats["novelty_feature_centre"]
    cosines = features @ stats["novelty_groups"] / np.linalg.norm(features, axis=1, keepdims=True)
    return np.log1p(squared), 1 - cosines.max(axis=1)


def test_novelty_adds_the_surprises_of_two_distances(digits):
    stats = np.load(digits.stats)
    held = distances(digits.net, stats, np.load(digits.holdout)["x"])
    x = np.concatenate([digits.x[:30], np.load(digits.odd)["x"][:30]])
    expected = sum(map(surprise, held, distances(digits.net, stats, x)))
    assert len(norms(digits.net)) == 4
    for options in ({"passes": 2}, {"method": "plain"}):
        found = lrx.sample(digits.model, x, stats=digits.stats, **options).arrays["novelty"]
        np.testing.assert_allclose(found, expected, rtol=1e-3, atol=5e-3)


def test_a_surprise_is_minus_the_log_of_the_p_value_and_keeps_rising():
    held = np.random.default_rng(0).exponential(size=20_000)
    scores = np.array([0.1, 1, 3, 6, 30])
    np.testing.assert_allclose(surprise(held, scores), scores, rtol=0.15)
    assert surprise(np.repeat([0.0, 1.0], [90, 10]), [0, 1]) == pytest.approx([0, np.log(10)])
    assert surprise(np.zeros(50), [0, 2]) == pytest.approx([0, 2])


def test_the_rate_holds_although_the_held_out_inputs_give_the_p_values_too():
    rng = np.random.default_rng(0)
    rates = []
    for _ in range(1500):
        held, fresh = np.split(rng.normal(size=(3, 609)), [109], axis=1)
        highest = threshold(np.sort(sum(map(surprise, held, held))), 0.1, "combined")
        rates.append(np.mean(sum(map(surprise, held, fresh)) > highest))
    assert 0.09 < np.mean(rates) <= 0.1


def test_strange_inputs_are_rejected_by_default_and_the_reason_is_given(digits):
    x = digits.x[:40]
    strange = np.concatenate([normal(*x.shape), 255 * x, np.ones_like(x) * normal(40, 1, 1, 1)])
    result = lrx.sample(digits.model, strange, stats=digits.stats, passes=4, reject_rate=0.05, csv="each.csv")
    assert result.reject_by == "combined" and result.rejected == 100
    assert result.rejected_for["channels"] > 100
    assert np.genfromtxt("each.csv", delimiter=",", names=True, dtype=None)["rejected_for"].tolist() == [
        *result.reasons
    ]
    bundle = lrx.bundle(digits.model, stats=digits.stats, passes=4, reject_rate=0.05)
    assert bundle.outputs == ("probs", "entropy", "mutual_information", "accept", "novelty")
    assert not run(bundle.output, input=np.concatenate([strange, np.nan * x[:1]]))[3].any()


def test_a_transformer_gets_all_but_the_spread_and_its_padding_does_not_count():
    weights = {"w1": normal(6, 8), "w2": normal(8, 8), "w3": normal(8, 3), "g": np.ones(8, "f"), "one": np.array([1])}
    model = saved("model.onnx", TOKENS, **weights)
    data = {"x": normal(900, 7, 6), "attention_mask": np.ones((900, 7), np.int64)}
    y = (run(model, **data)[0] + np.random.default_rng(0).gumbel(size=(900, 3))).argmax(axis=1)
    with pytest.raises(lrx.LrxError, match=r"no BatchNormalization.*--holdout.*--method plain"):
        lrx.record(model, data)
    np.savez("held.npz", y=y[500:], **{name: values[500:] for name, values in data.items()})
    stats = lrx.record(model, {name: values[:500] for name, values in data.items()}, holdout="held.npz").output
    with pytest.raises(lrx.LrxError, match="--method plain"):
        lrx.bundle(model, stats=stats)
    options = {"stats": stats, "method": "plain", "reject_rate": 0.1, "coverage": 0.9}
    bundle = lrx.bundle(model, **options)
    assert bundle.outputs == ("probs", "entropy", "accept", "novelty", "prediction_set")
    onnx.checker.check_model(bundle.output, full_check=True)
    padded = {name: np.concatenate([x, 0 * x[:, :4]], axis=1) for name, x in data.items()}
    expected = lrx.sample(model, data, **options).arrays
    for name, found in zip(bundle.outputs, run(bundle.output, **padded), strict=True):
        assert np.mean(~np.isclose(found, expected[name], atol=1e-3)) < 0.003, name
    assert lrx.sample(model, data | {"x": data["x"] + 3}, **options).rejected > 95


def test_an_int8_file_and_a_stream_of_batches_can_be_recorded(digits, no_clock):
    model = lrx.rewrite(digits.model, precision="int8", calib=digits.x[:40]).output
    batches = iter(np.array_split(np.load(digits.train)["x"], 9))
    stats = lrx.record(model, batches, holdout=digits.holdout).output
    options = {"stats": stats, "method": "plain", "reject_rate": 0.05}
    result = lrx.sample(model, digits.test, ood=normal(50, 1, 8, 8), **options)
    assert 1 < result.rejected < 12 and result.ood_rejected == 100
    assert result.quality[0].nll < result.quality[1].nll
    found = run(lrx.bundle(model, **options).output, input=digits.x)
    np.testing.assert_allclose(found[0], result.arrays["probs"], atol=1e-5)
    with pytest.raises(lrx.LrxError, match="itself computes in int8"):
        lrx.bundle(model, "other.onnx", precision="fp32", **options)


def test_the_tables_of_a_one_layer_model_hold_no_input_even_one_that_is_repeated():
    model = saved("model.onnx", "net (float[N, 40] x) => (float[N, 3] y) { y = MatMul(x, w) }", w=normal(40, 3))
    x = normal(400, 40)
    x[:300] = x[0]
    stats = np.load(lrx.record(model, x, holdout=normal(100, 40)).output)
    np.testing.assert_allclose(stats["novelty_centre"], x[299:].mean(axis=0), atol=1e-5)
    assert stats["novelty_groups"].shape == (3, 101 // 8)
    assert "holdout_outputs" not in stats
    few = lrx.record(model, np.tile(x[-10:], (20, 1)), "few.npz", holdout=x)
    assert not few.novelty
    with pytest.raises(lrx.LrxError, match="needs `novelty`"):
        lrx.sample(model, x, stats=few.output, method="plain", reject_rate=0.1, reject_by="novelty")
