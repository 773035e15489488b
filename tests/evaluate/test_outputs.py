"""What an output means is told from its values. The references are the model's own outputs in ONNX Runtime."""

import logging

import numpy as np
import pytest
from scipy.special import log_softmax
from scipy.stats import bernoulli

import lrx
from tests.graphs import normal, run, saved

CONSTANTS = {
    "w": 2 * normal(8, 6),
    "v": 2 * normal(8, 6, seed=1),
    "merge": np.repeat(np.eye(3, dtype=np.float32), 2, axis=0),
    "half": np.float32(0.5),
    "one": np.float32(1),
    "hundred": np.float32(100),
    "axes": np.array([1]),
}
X = normal(60, 8)


def ending_in(body):
    used = {name: value for name, value in CONSTANTS.items() if name == "w" or f"{name})" in body}
    return saved("model.onnx", f"g (float[N, 8] x) => (float[N, ?] y) {{ z = MatMul(x, w) {body} }}", **used)


DISTRIBUTIONS = {
    "spelled out": "e = Exp(z) s = ReduceSum(e, axes) y = Div(e, s)",
    "from log-probabilities": "l = LogSoftmax(z) y = Exp(l)",
    "an ensemble": "a = Softmax(z) u = MatMul(x, v) b = Softmax(u) s = Add(a, b) y = Mul(s, half)",
    "merged classes": "p = Softmax(z) y = MatMul(p, merge)",
    "percent": "p = Softmax(z) y = Mul(p, hundred)",
}


@pytest.mark.parametrize("body", DISTRIBUTIONS.values(), ids=DISTRIBUTIONS)
def test_probabilities_get_no_second_softmax(body):
    (probs,) = run(ending_in(body), x=X)
    labels = np.argsort(probs, axis=1)[:, -2]
    wanted = -np.log(probs[np.arange(60), labels] / probs.sum(axis=1)).mean()
    assert lrx.check("model.onnx", (X, labels)).nll == pytest.approx(wanted, rel=1e-4)


def test_a_sigmoid_that_is_spelled_out_gives_separate_labels():
    (probs,) = run(ending_in("h = Mul(z, half) n = Neg(h) e = Exp(n) d = Add(e, one) y = Reciprocal(d)"), x=X)
    labels = (probs > 0.3).astype(int)
    found = lrx.check("model.onnx", (X, labels))
    assert (found.task, found.nll) == ("multilabel", pytest.approx(-bernoulli.logpmf(labels, probs).mean(), rel=1e-3))


def test_logits_that_happen_to_lie_between_0_and_1_stay_logits():
    text = "g (float[N, 8] x) => (float[N, 6] y) { h = Sigmoid(x) y = Gemm(h, w, b) }"
    (logits,) = run(saved("model.onnx", text, w=normal(8, 6) / 50, b=np.full(6, 0.5, np.float32)), x=X)
    assert 0 < logits.min() < logits.max() < 1
    assert lrx.check("model.onnx", (X, np.zeros(60, int))).nll == pytest.approx(-log_softmax(logits, 1)[:, 0].mean())


@pytest.mark.parametrize("activation", ["Softmax", "LogSoftmax"])
def test_classes_on_the_last_axis_of_a_mask(activation):
    text = f"g (float[N, 4, 5, 8] x) => (float[N, 4, 5, 6] y) {{ z = MatMul(x, w) p = {activation}(z) y = Relu(p) }}"
    text = text if activation == "Softmax" else text.replace("Relu", "Identity")
    x = normal(12, 4, 5, 8)
    (output,) = run(saved("model.onnx", text, w=normal(8, 6)), x=x)
    logs = np.log(output) if activation == "Softmax" else output
    found = lrx.check("model.onnx", (x, output.argmax(axis=-1)))
    assert (found.top1, found.miou, found.nll) == pytest.approx((100, 100, -logs.max(axis=-1).mean()), rel=1e-4)


@pytest.mark.parametrize("body", ["y = LpNormalization(z)", "y = Tanh(z)"])
def test_features_are_compared_but_not_scored_as_classes(body):
    found = lrx.check(ending_in(body), X, against="model.onnx")
    assert (found.task, found.agreement, found.max_error) == (None, None, 0)
    with pytest.raises(lrx.LrxError, match=r"features.*--task"):
        lrx.check("model.onnx", X, against="model.onnx", max_drop=1)


def test_a_task_that_no_label_confirms_is_stated(caplog):
    with caplog.at_level(logging.INFO, "lrx"):
        lrx.check(ending_in("y = Identity(z)"), (X, np.zeros(60, int)), against="model.onnx")
        assert "--task" not in caplog.text
        lrx.check("model.onnx", X, against="model.onnx")
    assert "logits of 6 classes" in caplog.text
