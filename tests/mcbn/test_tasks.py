"""Every task, through `sample` and through its bundle, against float64 NumPy."""

import numpy as np
import onnx
import pytest
from scipy.special import expit, softmax
from scipy.stats import bernoulli, entropy
from torch import nn

import lrx
from tests.graphs import norm_weights, normal, run, saved
from tests.networks import settled, under_draw


def head(outputs, *after):
    return nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, outputs), *after)


def pixels(outputs):
    return nn.Sequential(nn.Conv2d(3, 8, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, outputs, 1))


def two_classes(z):
    return np.concatenate([expit(-z), expit(z)], axis=2)


CASES = {
    "softmax head": (lambda: head(4, nn.Softmax(1)), (6,), None, "classification", lambda p: p),
    "log-softmax head": (lambda: head(4, nn.LogSoftmax(1)), (6,), None, "classification", np.exp),
    "one logit": (lambda: head(1), (6,), "binary", "binary", two_classes),
    "sigmoid head": (lambda: head(1, nn.Sigmoid()), (6,), None, "binary", lambda p: np.concatenate([1 - p, p], axis=2)),
    "labels": (lambda: head(3), (6,), "multilabel", "multilabel", expit),
    "sigmoid labels": (lambda: head(3, nn.Sigmoid()), (6,), None, "multilabel", lambda p: p),
    "pixels": (lambda: pixels(4), (3, 5, 7), None, "segmentation", lambda z: softmax(z, axis=2)),
    "one mask": (lambda: pixels(1), (3, 5, 7), "segmentation", "segmentation", two_classes),
}


@pytest.mark.parametrize(("build", "shape", "named", "task", "to_probs"), CASES.values(), ids=CASES)
def test_probabilities_and_uncertainty(build, shape, named, task, to_probs):
    x = normal(120, *shape)
    net = settled(build(), x)
    model = lrx.export(net, input_shape=shape).output
    stats = lrx.record(model, x, draws=6, batch_size=8, raw=True).output
    each = to_probs(np.array([under_draw(net, np.load(stats), draw, x) for draw in range(6)]))
    probs = each.mean(axis=0)
    if task == "multilabel":
        y = (normal(120, 3) > 0).astype(int)
        total = bernoulli.entropy(probs)
        expected = bernoulli.entropy(each)
        nll = -bernoulli.logpmf(y, probs).mean()
    else:
        y = np.random.default_rng(0).integers(0, probs.shape[1], probs[:, 0].shape)
        total = entropy(probs, axis=1)
        expected = entropy(each, axis=2)
        nll = -np.log(np.take_along_axis(probs, y[:, None], axis=1)).mean()
    result = lrx.sample(model, (x, y), stats=stats, passes=6, task=named, keep_samples=True)
    assert result.task == task and result.nll == pytest.approx(nll, abs=1e-5)
    np.testing.assert_allclose(result.arrays["samples"], each[list(result.draws)], atol=1e-5)
    bundled = run(lrx.bundle(model, stats=stats, passes=6, task=named).output, input=x)
    wanted = {"probs": probs, "entropy": total, "mutual_information": total - expected.mean(axis=0)}
    for (name, values), found in zip(wanted.items(), bundled, strict=True):
        np.testing.assert_allclose(result.arrays[name], values, atol=1e-5)
        np.testing.assert_allclose(found, values, atol=1e-5)


def test_one_output_must_be_explained():
    x = normal(64, 6)
    model = lrx.export(settled(head(1), x)).output
    with pytest.raises(lrx.LrxError, match="--task binary or --task regression"):
        lrx.sample(model, x, stats=lrx.record(model, x, draws=32).output)


def test_regression_is_in_target_units_and_its_intervals_cover():
    x = normal(6000, 6)
    net = settled(head(1), x)
    model = lrx.export(net, target_mean=50, target_std=10).output
    y = 50 + 10 * under_draw(net, {}, 0, x) + 3 * normal(6000, 1, seed=1)
    recorded = lrx.record(model, x, batch_size=256, draws=8, holdout=(x[:3000], y[:3000]))
    result = lrx.sample(model, (x[3000:], y[3000:]), stats=recorded.output, passes=8)
    each = 50 + 10 * np.array([under_draw(net, np.load(recorded.output), draw, x[3000:]) for draw in range(8)])
    wanted = {
        "mean": each.mean(axis=0),
        "model_std": each.std(axis=0),
        "std": np.hypot(recorded.spread[0] * each.std(axis=0), recorded.noise[0]),
    }
    for (name, values), found in zip(
        wanted.items(), run(lrx.bundle(model, stats=recorded.output, passes=8).output, input=x[3000:]), strict=False
    ):
        np.testing.assert_allclose(result.arrays[name], values, atol=1e-4)
        np.testing.assert_allclose(found, values, atol=1e-4)
    assert recorded.noise[0] == pytest.approx(3, rel=0.05)
    for quality in result.quality:
        assert quality.coverage == pytest.approx({50: 50, 90: 90, 95: 95}, abs=3)
    assert "std" not in lrx.sample(model, x[:4], stats=lrx.record(model, x, "bare.npz", draws=32).output).arrays


def test_intervals_cover_when_the_draws_vary_more_than_the_model_errs():
    x = normal(4000, 6)
    model = lrx.export(settled(head(1), x), task="regression").output
    plain = lrx.sample(model, x, stats=lrx.record(model, x, "bare.npz", batch_size=8, draws=32).output).arrays
    y = plain["mean"] + 0.3 * plain["model_std"] * normal(4000, 1, seed=1)
    recorded = lrx.record(model, x, batch_size=8, draws=32, holdout=(x[:2000], y[:2000]))
    result = lrx.sample(model, (x[2000:], y[2000:]), stats=recorded.output)
    assert recorded.spread[0] == pytest.approx(0.3, rel=0.1)
    assert result.quality[0].coverage == pytest.approx({50: 50, 90: 90, 95: 95}, abs=3)


@pytest.fixture(scope="module")
def low_rank(digits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("low_rank")
    small = lrx.rewrite(
        digits.model, folder / "small.onnx", rank=24, layers=["conv3", "fc1"], calib=digits.train
    ).output
    options = {"draws": 16, "holdout": digits.holdout, "limit": 200, "seed": 3}
    return small, lrx.record(small, digits.train, folder / "stats.npz", **options).output


@pytest.mark.parametrize("method", ["shared", "sbn", "fast"])
def test_a_bundle_of_a_low_rank_model_matches_sample_at_any_batch_size(digits, low_rank, method):
    small, stats = low_rank
    options = {"stats": stats, "passes": 8, "method": method, "seed": 3, "reject_rate": 0.2}
    result = lrx.bundle(small, **options)
    expected = lrx.sample(small, digits.x[:40], **options).arrays
    onnx.checker.check_model(result.output, full_check=True)
    assert {node.domain for node in onnx.load(result.output).graph.node} == {""}
    assert result.output.stat().st_size < 1.3 * small.stat().st_size
    for rows in (slice(0, 40), slice(7, 8)):
        for name, found in zip(result.outputs, run(result.output, input=digits.x[rows]), strict=True):
            np.testing.assert_allclose(found, expected[name][rows], atol=1e-3)


@pytest.mark.parametrize("opset", [11, 12, 13, 17, 22])
@pytest.mark.parametrize(("kind", "dtype"), [("float", np.float32), ("float16", np.float16)])
def test_a_bundle_keeps_its_opset_even_where_the_output_is_called_probs(opset, kind, dtype):
    text = (
        f"net ({kind}[N, 3] x) => ({kind}[N, 3] probs) {{ h = BatchNormalization(x, g, b, m, v) probs = Softmax(h) }}"
    )
    model = saved("model.onnx", text, opset=opset, ir=10, **norm_weights(3, dtype=dtype))
    x = normal(64, 3, dtype=dtype)
    stats = lrx.record(model, x, draws=4, raw=True).output
    output = lrx.bundle(model, stats=stats, passes=4).output
    assert onnx.load(output).opset_import[0].version == opset
    np.testing.assert_allclose(
        run(output, x=x)[0], lrx.sample(model, x, stats=stats, passes=4).arrays["probs"], atol=2e-3
    )


def test_a_bundle_refuses_independent(digits):
    with pytest.raises(lrx.LrxError, match="draws are fixed"):
        lrx.bundle(digits.model, stats=digits.stats, method="independent")
