"""A model whose answer for one input depends on the rest of the batch is refused."""

import numpy as np
import pytest

import lrx
from lrx.api import record
from tests.graphs import norm_weights, normal, saved

NETWORK = "net (float[N, 3] x) => (float[N, 3] y) {{ h = BatchNormalization(x, g, b, m, v) {} }}"
MIXING = {
    "q, s, z = DynamicQuantizeLinear(h) y = DequantizeLinear(q, s, z)": "dynamically quantised",
    "r = ReduceMean(h, axis) y = Sub(h, r)": "mixes the rows",
    "r = ReduceMax(x) s = Mul(r, small) y = Add(h, s)": "mixes the rows",
    "n = Shape<end = 1>(h) f = Cast<to = 1>(n) y = Div(h, f)": "mixes the rows",
}


@pytest.mark.parametrize(("nodes", "cause"), MIXING.items())
def test_every_command_refuses_by_cause(nodes, cause, monkeypatch):
    constants = {"axis": np.array([0]), "small": np.float32(1e-3)}
    model = saved("model.onnx", NETWORK.format(nodes), **constants, **norm_weights(3))
    x = normal(200, 3)
    options = {"draws": 4, "raw": True, "task": "classification"}
    with pytest.raises(lrx.LrxError, match=cause):
        lrx.record(model, x, **options)
    monkeypatch.setattr(record, "require_independent_rows", lambda *_: None)
    stats = lrx.record(model, x, **options).output
    with pytest.raises(lrx.LrxError, match=cause):
        lrx.sample(model, x, stats=stats, passes=4)
    with pytest.raises(lrx.LrxError, match=cause):
        lrx.bundle(model, stats=stats, passes=4)


def test_a_column_of_category_numbers_is_no_obstacle():
    nodes = "i = Cast<to = 7>(x) e = Gather(table, i) y = Add(h, e)"
    model = saved("model.onnx", NETWORK.format(nodes), table=np.float32([0, 5]), **norm_weights(3))
    x = (normal(200, 3) > 0).astype(np.float32)
    stats = lrx.record(model, x, draws=4, raw=True, task="regression").output
    weights = norm_weights(3)
    mean, var = (np.load(stats)[key][:, None] for key in ("h.mean", "h.var"))
    expected = ((x - mean) / np.sqrt(var + 1e-5) * weights["g"] + weights["b"] + 5 * x).mean(axis=0)
    np.testing.assert_allclose(lrx.sample(model, x, stats=stats, passes=4).arrays["mean"], expected, atol=1e-4)


def test_a_bundle_is_not_sampled_again(digits):
    bundle = lrx.bundle(digits.model, stats=digits.stats, passes=2).output
    with pytest.raises(lrx.LrxError, match="is a bundle"):
        lrx.record(bundle, digits.train)
    with pytest.raises(lrx.LrxError, match="is a bundle"):
        lrx.sample(bundle, digits.test, stats=digits.stats)
    with pytest.raises(lrx.LrxError, match="is a bundle"):
        lrx.bundle(bundle, stats=digits.stats)
