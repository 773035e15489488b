import numpy as np
import pytest
from scipy import stats
from scipy.special import softmax
from sklearn import metrics

import lrx
from tests.graphs import normal, run, saved
from tests.networks import under_draw

LINEAR = "g (float[{0}, 8] {1}) => (float[{0}, ?] y) {{ y = MatMul({1}, w) }}"


def test_check_agrees_with_scikit_learn_and_scipy(digits):
    small = lrx.rewrite(digits.model, rank=3).output
    result = lrx.check(small, digits.test, against=digits.model, batch_size=50, max_drop=0.1)
    ours = run(small, input=digits.x)[0].astype(float)
    theirs = under_draw(digits.net, {}, 0, digits.x)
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
    x = normal(50, 8)
    y = normal(50)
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
