"""A map of logits is scored along the axis that holds its classes, whatever the layout."""

import numpy as np
import pytest
from scipy.special import log_softmax

import lrx
from tests.graphs import normal, run, saved

CONV = "c = Conv(x, k)"
LAST = "Transpose<perm = [0, 2, 3, 1]>"
MODELS = {  # the input's shape, the nodes, and the class axis
    "first": ((3, 6, 6), f"{CONV} y = Identity(c)", 1),
    "permuted": ((3, 6, 6), f"{CONV} t = {LAST}(c) y = Add(t, t)", 3),
    "converted from TensorFlow": ((6, 6, 3), f"f = Transpose<perm = [0, 3, 1, 2]>(x) c = Conv(f, k) y = {LAST}(c)", 3),
    "a linear head": ((6, 6, 3), "y = MatMul(x, w)", 3),
    "a permuted linear head": ((6, 6, 3), "z = MatMul(x, w) y = Transpose<perm = [0, 3, 1, 2]>(z)", 1),
    "reshaped, first": ((3, 8, 10), f"{CONV} s = Shape(c) y = Reshape(c, s)", 1),
    "reshaped, last": ((3, 8, 10), f"c = Conv<strides = [2, 2]>(x, k) t = {LAST}(c) s = Shape(t) y = Reshape(t, s)", 3),
}


def model_of(shape, nodes):
    weights = {"k": normal(6, 3, 1, 1)} if "Conv" in nodes else {"w": normal(3, 6)}
    text = f"g (float[N, {', '.join(map(str, shape))}] x) => (float[N, ?, ?, ?] y) {{ {nodes} }}"
    return saved("model.onnx", text, **weights)


@pytest.mark.parametrize(("shape", "nodes", "axis"), MODELS.values(), ids=MODELS)
def test_logits_in_any_layout(shape, nodes, axis):
    x = normal(12, *shape)
    (logits,) = run(model_of(shape, nodes), x=x)
    found = lrx.check("model.onnx", (x, logits.argmax(axis)))
    nll = -log_softmax(logits, axis).max(axis).mean()
    assert (found.top1, found.miou, found.nll) == pytest.approx((100, 100, nll), rel=1e-4)


def test_one_probability_on_the_last_axis():
    text = "g (float[N, 4, 5, 3] x) => (float[N, 4, 5, 1] y) { z = MatMul(x, w) y = Sigmoid(z) }"
    x = normal(12, 4, 5, 3)
    (probs,) = run(saved("model.onnx", text, w=normal(3, 1)), x=x)
    found = lrx.check("model.onnx", (x, (probs > 0.5).astype(int)))
    assert (found.task, found.miou) == ("segmentation", 100)
    assert found.nll == pytest.approx(-np.log(np.maximum(probs, 1 - probs)).mean(), rel=1e-4)
