import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from lrx.passes.float_types import to_float16, to_float32
from tests.graphs import model, normal, run, to_proto

BRANCHING = """g (float[N, 2, 4, 4] x) => (float[N, 2, 8, 8] y, float[N, 2, 4, 4] r) {
    c = Conv<pads = [1, 1, 1, 1]>(x, w) r = Relu(c) e = Exp(c) s = Mul(e, half) a = Add(s, r) m = Mul(a, half)
    y = Resize(m, , scales) }"""


@pytest.mark.parametrize("seed", range(12))
def test_any_choice_of_nodes_gives_a_valid_model_with_the_same_function(seed):
    weights = {"w": normal(2, 2, 3, 3) / 4, "half": np.float32(0.5), "scales": np.float32([1, 1, 2, 2])}
    source = model(BRANCHING, **weights)
    chosen = [name for name in "cresamy" if np.random.default_rng([seed, ord(name)]).random() < 0.6]
    lowered = to_float16(source, chosen)
    x = normal(3, 2, 4, 4)
    for each in (lowered, to_float32(lowered), to_float32(lowered, keep_rounding=True)):
        onnx.checker.check_model(to_proto(each), full_check=True)
        assert (each.inputs, each.outputs) == (source.inputs, source.outputs)
        for found, wanted in zip(run(each, x=x), run(source, x=x), strict=True):
            np.testing.assert_allclose(found, wanted, rtol=0.01, atol=0.01)


def test_a_tied_weight_is_stored_once():
    text = "g (int64[N] i) => (float[N, 64] y) { e = Gather(w, i) t = Transpose(w) y = MatMul(e, t) }"
    lowered = to_float16(model(text, w=normal(64, 32)), ["e", "y"])
    assert [(t.name, t.data_type) for t in lowered.proto.graph.initializer] == [("w", onnx.TensorProto.FLOAT16)]
    assert [node.op_type for node in lowered.proto.graph.node].count("Cast") == 1


HALF = "g (float16[N, 8] x) => (float16[N, 8] y) { h = MatMul(x, w) r = Relu(h) y = MatMul(r, v) }"


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_float32_removes_overflow_unless_the_rounding_is_kept():
    w, v = (normal(8, 8, seed=seed, dtype=np.float16) * np.float16(size) for seed, size in enumerate((100, 0.01)))
    source = model(HALF, w=w, v=v)
    x = normal(20, 8, dtype=np.float16) * np.float16([[1], [500]] * 10)
    (real,) = ReferenceEvaluator(to_proto(source)).run(None, {"x": x})
    assert np.isfinite(real[::2]).all() and not np.isfinite(real).all()
    np.testing.assert_allclose(run(to_float32(source, keep_rounding=True), x=x)[0], real, rtol=2e-3, atol=2e-3)
    np.testing.assert_allclose(run(to_float32(source), x=x)[0], np.maximum(x.astype(float) @ w, 0) @ v, rtol=2e-3)


def test_float32_works_around_bodies_and_typed_constants():
    text = """g (float16[N, 8] x, bool c) => (float16[N, 8] y) {
        h = MatMul(x, w) s = Shape(h) one = ConstantOfShape<value = float16[1] {15360}>(s) a = Add(h, one)
        f = Cast<to = 1>(a) e = Abs(f) b = Cast<to = 10>(e)
        y = If(c) <then_branch = t () => (float16[N, 8] p) { p = Neg(b) },
                   else_branch = f () => (float16[N, 8] q) { q = Identity(h) }> }"""
    w, x = normal(8, 8, dtype=np.float16), normal(3, 8, dtype=np.float16)
    widened = to_float32(model(text, w=w))
    onnx.checker.check_model(to_proto(widened), full_check=True)
    np.testing.assert_allclose(run(widened, x=x, c=np.array(True))[0], -np.abs(x.astype(float) @ w + 1), rtol=2e-3)


def test_a_float32_model_is_left_as_it_is():
    source = model("g (float[N, 8] x) => (float[N, 8] y) { y = MatMul(x, w) }", w=normal(8, 8))
    assert to_float32(source) is source
