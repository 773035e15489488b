"""Files that a release wrote must keep opening. Add a folder for each new version; never write an old one again.

v1 holds y = 2·(x − mean)/√(var + 1e-5) + 1 on three channels, followed by the sum of the channels and their difference.
v2 and v3 hold statistics of the same model.
"""

from pathlib import Path

import numpy as np
import pytest
from scipy.special import softmax

import lrx
from tests.graphs import normal, run

V1 = Path(__file__).parent / "v1"
X = normal(6, 3)
W = np.array([[1, 1], [1, -1], [1, 0]])


def logits(mean, var):
    return (2 * (X - mean) / np.sqrt(var + 1e-5) + 1) @ W


@pytest.mark.parametrize("model", ["model.onnx", "model.mcbn.onnx"])
def test_version_1_models_and_statistics(model):
    stats = np.load(V1 / "model.stats.npz")
    expected = softmax(logits(stats["bn.mean"][:, None], stats["bn.var"][:, None]), axis=2).mean(axis=0)
    options = {"stats": V1 / "model.stats.npz", "passes": 4, "reject_rate": 0.5}
    result = lrx.sample(V1 / model, (X, np.zeros(6, int)), **options)
    np.testing.assert_allclose(result.arrays["probs"], expected, atol=1e-5)
    np.testing.assert_allclose(run(V1 / "model.bundle.onnx", x=X)[0], expected, atol=1e-5)
    np.testing.assert_allclose(lrx.sample(V1 / model, X, method="fast", **options).arrays["probs"], expected, atol=0.02)
    assert result.quality[1].nll == pytest.approx(-np.log(softmax(logits(0, 1), axis=1)[:, 0]).mean(), abs=1e-5)
    assert result.quality[2].name == "temperature scaling"
    assert result.threshold == pytest.approx(stats["holdout_quantiles_entropy"][-1, 500])


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_regression_statistics(version):
    path = V1.parent / version / "regression.stats.npz"
    stats = np.load(path)
    result = lrx.sample(V1 / "model.onnx", X, stats=path, passes=4, task="regression")
    std = logits(stats["bn.mean"][:, None], stats["bn.var"][:, None]).std(axis=0)
    spread = 1 if version == "v1" else stats["spread"]
    np.testing.assert_allclose(result.arrays["std"], np.hypot(spread * std, stats["noise"]), atol=1e-5)


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_an_older_threshold_is_used_only_where_it_holds(version):
    path = V1.parent / version / "regression.stats.npz"
    options = {"stats": path, "task": "regression", "reject_rate": 0.5}
    stored = np.load(path)["holdout_quantiles_model_std"][:, 500]
    assert lrx.sample(V1 / "model.onnx", X, passes=4, **options).threshold == pytest.approx(stored[2])
    assert lrx.sample(V1 / "model.onnx", X, passes=2, method="independent", **options).threshold == stored[1]
    for draws in ({"passes": 2}, {"passes": 4, "method": "fast"}, {"passes": 4, "method": "sbn"}):
        with pytest.raises(lrx.LrxError, match=r"older format.*--holdout"):
            lrx.sample(V1 / "model.onnx", X, **draws, **options)
    x = normal(100, 3)
    assert lrx.sample(V1 / "model.onnx", x, passes=2, holdout=x, **options).rejected == pytest.approx(50, abs=1)


def test_older_statistics_give_no_new_outputs_and_say_how_to_get_them():
    options = {"stats": V1 / "model.stats.npz", "passes": 4}
    assert lrx.bundle(V1 / "model.onnx", reject_rate=0.5, **options).outputs[3:] == ("accept",)
    for new in ({"reject_rate": 0.5, "reject_by": "combined"}, {"coverage": 0.5}, {"precision": "int8"}):
        with pytest.raises(lrx.LrxError, match="--holdout"):
            lrx.sample(V1 / "model.onnx", X, **new, **options)


def test_version_3_statistics():
    path = V1.parent / "v3" / "model.stats.npz"
    stats = np.load(path)
    row = stats["calibration_settings"].tolist().index(["shared", "4", "0", "own"])
    each = logits(stats["bn.mean"][:, None], stats["bn.var"][:, None]) / stats["calibration_temperature"][row]
    result = lrx.sample(V1 / "model.onnx", X, stats=path, passes=4, reject_rate=0.5, coverage=0.8)
    np.testing.assert_allclose(result.arrays["probs"], softmax(each, axis=2).mean(axis=0), atol=1e-5)
    assert result.threshold == stats["calibration_combined"][row, 21]
    untempered = softmax(each * stats["calibration_temperature"][row], axis=2).mean(axis=0)
    assert np.array_equal(result.arrays["prediction_set"], -untempered <= stats["calibration_nonconformity"][row, 32])
    held = lrx.sample(V1 / "model.onnx", normal(40, 3), stats=path, passes=4)  # the inputs that it was fitted on
    np.testing.assert_allclose(np.sort(held.scores["combined"]), stats["calibration_combined"][row], atol=1e-3)
    fast = lrx.sample(V1 / "model.onnx", X, stats=path, passes=4, method="fast")
    np.testing.assert_allclose(fast.arrays["probs"], result.arrays["probs"], atol=0.02)


def test_version_3_regression_statistics():
    path = V1.parent / "v3" / "regression.stats.npz"
    stats = np.load(path)
    row = stats["calibration_settings"].tolist().index(["shared", "4", "0", "own"])
    std = logits(stats["bn.mean"][:, None], stats["bn.var"][:, None]).std(axis=0)
    expected = np.hypot(stats["calibration_spread"][row] * std, stats["calibration_noise"][row])
    np.testing.assert_allclose(
        lrx.sample(V1 / "model.onnx", X, stats=path, passes=4).arrays["std"], expected, atol=1e-5
    )


def test_version_1_ranks():
    assert [(x.name, x.rank) for x in lrx.rewrite(V1 / "model.onnx", load_ranks=V1 / "ranks.json").layers] == [
        ("fc", 1)
    ]
