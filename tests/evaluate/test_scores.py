import numpy as np
import pytest
from scipy import integrate, stats
from scipy.special import log_softmax, softmax
from sklearn import metrics

import lrx
from lrx.metrics.fitting import best_temperature, temperature_losses
from lrx.metrics.quality import class_quality, ood_score, regression_quality
from tests.graphs import normal, run, saved
from tests.networks import under_draw

LINEAR = "g (float[{0}, 8] {1}) => (float[{0}, ?] y) {{ y = MatMul({1}, w) }}"


def test_check_agrees_with_scikit_learn_and_scipy(digits):
    small = lrx.rewrite(digits.model, rank=3).output
    result = lrx.check(small, digits.test, against=digits.model, batch_size=50, max_drop=0.1)
    ours, theirs = run(small, input=digits.x)[0].astype(float), under_draw(digits.net, {}, 0, digits.x)
    assert result.top1 == pytest.approx(100 * metrics.accuracy_score(digits.y, ours.argmax(axis=1)))
    assert result.top5 == pytest.approx(100 * metrics.top_k_accuracy_score(digits.y, ours, k=5))
    assert result.nll == pytest.approx(metrics.log_loss(digits.y, softmax(ours, axis=1)), rel=1e-4)
    assert result.reference.top1 == pytest.approx(100 * np.mean(theirs.argmax(axis=1) == digits.y))
    assert result.agreement == pytest.approx(100 * np.mean(ours.argmax(axis=1) == theirs.argmax(axis=1)))
    assert result.kl == pytest.approx(
        stats.entropy(softmax(theirs, axis=1), softmax(ours, axis=1), axis=1).mean(), rel=1e-4
    )
    assert result.max_error == pytest.approx(np.abs(ours - theirs).max(), rel=1e-4)
    assert not result.passed


def test_a_reference_may_have_a_fixed_batch_and_another_input_name():
    ours = saved("a.onnx", LINEAR.format("N", "x"), w=normal(8, 3))
    result = lrx.check(ours, normal(11, 8), against=saved("b.onnx", LINEAR.format(4, "z"), w=normal(8, 3)))
    assert (result.inputs, result.agreement, result.top1) == (11, 100, None) and result.max_error < 1e-5


def test_regression_gives_rmse():
    x, y = normal(50, 8), normal(50)
    result = lrx.check(saved("a.onnx", LINEAR.format("N", "x"), w=normal(8, 1)), (x, y), task="regression")
    assert result.rmse == pytest.approx(metrics.root_mean_squared_error(y, x @ normal(8, 1)), rel=1e-5)


def test_labels_for_an_unexplained_output_ask_for_the_task():
    with pytest.raises(lrx.LrxError, match="--task"):
        lrx.check(saved("a.onnx", LINEAR.format("N", "x"), w=normal(8, 1)), (normal(5, 8), np.ones(5, int)))


def test_nan_is_never_a_prediction():
    with pytest.raises(lrx.LrxError, match="NaN"):
        lrx.check(
            saved("a.onnx", LINEAR.format("N", "x"), w=np.full((8, 3), np.nan, np.float32)),
            (normal(5, 8), np.zeros(5, int)),
        )


def test_class_scores_on_a_case_small_enough_to_work_out():
    probs, labels = (
        np.array([[0.9, 0.05, 0.05], [0.1, 0.7, 0.2], [0.45, 0.3, 0.25], [0.5, 0.25, 0.25]]),
        np.array([0, 2, 0, -1]),
    )
    found = class_quality("", [(np.log(probs[:2]), labels[:2]), (np.log(probs[2:]), labels[2:])], top5=False)
    assert found.brier == pytest.approx(metrics.brier_score_loss(labels[:3], probs[:3], labels=[0, 1, 2]))
    assert found.ece == pytest.approx((0.1 + 0.7 + 0.55) / 3)
    assert found.aurc == pytest.approx((0 + 1 / 2 + 1 / 3) / 3)
    assert found.crps == pytest.approx((0.0125 + 0.65 + 0.365) / 3)


def test_regression_scores_match_their_definitions():
    found = regression_quality("", np.array([[1.0]]), np.array([[2.0]]), np.array([[3.5]]))
    cdf = stats.norm(1, 2).cdf
    crps = integrate.quad(lambda t: cdf(t) ** 2, -30, 3.5)[0] + integrate.quad(lambda t: (1 - cdf(t)) ** 2, 3.5, 30)[0]
    assert (found.crps, found.pll) == pytest.approx((crps, stats.norm(1, 2).logpdf(3.5)))
    assert found.coverage == {50: 0, 90: 100, 95: 100}


def test_fpr95_is_the_share_of_odd_inputs_below_the_ordinary_95th_percentile():
    found = ood_score("", np.arange(100.0), np.array([10.5, 93.5, 94.5, 200]))
    assert (found.fpr95, found.auroc) == pytest.approx((0.5, (11 + 94 + 95 + 100) / 400))


def test_the_temperature_of_known_overconfidence_is_found():
    logits = normal(20_000, 4).astype(float)
    labels = (log_softmax(logits, axis=1) + np.random.default_rng(0).gumbel(size=logits.shape)).argmax(axis=1)
    losses = temperature_losses(2.5 * logits[:, None], labels)
    assert best_temperature(losses) == pytest.approx(2.5, rel=0.05)


def test_bench_times_both_models_at_each_size(digits):
    small = lrx.rewrite(digits.model, rank=8).output
    timings = lrx.bench(small, against=digits.model, batch_sizes=[1, 4], seconds=0).timings
    assert [(each.model, each.batch_size) for each in timings] == [
        (m, n) for n in (1, 4) for m in (small, digits.model)
    ]
    assert timings[0].speedup == pytest.approx(timings[1].p50_ms / timings[0].p50_ms)
    assert all(0 < each.p50_ms <= each.p90_ms <= each.p99_ms for each in timings)
