import numpy as np
import pytest

import lrx
from lrx.graph.files import load
from lrx.graph.shared_prefix import shared_prefix_outputs
from tests.graphs import normal, run, saved

TEXT = """g (float[N, 64] x) => (float[N, 5] y) {{
  h = MatMul(x, a) r = LeakyRelu<alpha = {alpha}>(h) t = MatMul(r, b) s = MatMul(x, c) y = Add(t, s) }}"""
WEIGHTS = {"a": normal(64, 16), "b": normal(16, 5), "c": normal(64, 5)}


def nudged(name):
    values = WEIGHTS[name].copy()
    values[-1, -1] += 1
    return {name: values}


@pytest.mark.parametrize(
    ("alpha", "changed", "shared"),
    [
        (0.1, {}, ["y"]),
        (0.1, nudged("a"), ["s"]),
        (0.1, nudged("b"), ["r", "s"]),
        (0.1, nudged("c"), ["t"]),
        (0.1, nudged("a") | nudged("c"), []),
        (0.2, {}, ["h", "s"]),
    ],
)
def test_only_what_both_models_compute_alike_runs_once(alpha, changed, shared):
    saved("old.onnx", TEXT.format(alpha=0.1), **WEIGHTS)
    saved("new.onnx", TEXT.format(alpha=alpha), **WEIGHTS | changed)
    assert shared_prefix_outputs(load("new.onnx"), load("old.onnx")) == shared
    x = normal(21, 64)
    (new,) = run("new.onnx", x=x)
    (old,) = run("old.onnx", x=x)
    result = lrx.check("new.onnx", (x, old.argmax(axis=1)), against="old.onnx", batch_size=8)
    assert result.max_error == pytest.approx(np.abs(new - old).max(), abs=1e-4)
    assert (result.top1, result.reference.top1) == pytest.approx((100 * np.mean(new.argmax(1) == old.argmax(1)), 100))
