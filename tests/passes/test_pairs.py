import ml_dtypes
import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lrx
from lrx.calibration.rows import input_rows, output_rows, positions
from lrx.graph.layers import find_layers
from lrx.lowrank.costs import Pair, forms, sides
from lrx.lowrank.svd import as_matrix, decompose, projected
from lrx.passes.pairs import replace_layers
from tests.graphs import model, normal, run, saved, truncated

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)
sizes = st.integers(1, 9)
opsets = st.sampled_from([11, 13, 18, 21])


def paired(source, rank=None, form=0):
    (layer,) = find_layers(source)
    chosen = forms(layer)[form % len(forms(layer))]
    pair = Pair(rank or min(sides(layer, chosen)), chosen)
    return replace_layers(source, [projected(layer, pair, decompose(as_matrix(layer, chosen), pair.rank))])


@st.composite
def gemms(draw):
    m = draw(sizes)
    n = draw(sizes)
    trans_a = draw(st.booleans())
    trans_b = draw(st.booleans())
    alpha = draw(st.sampled_from([1.0, -0.5]))
    beta = draw(st.sampled_from([1.0, 0.0, 2.5]))
    bias = draw(st.sampled_from([None, (), (m,), (1, m), (3, m), (3, 1)]))
    w = normal(m, n)
    route = draw(st.sampled_from(["Identity", "Transpose", "Cast <to = 1>"]))
    stored = w.T if trans_b == (route == "Transpose") else w
    text = f"""g (float[?, ?] x) => (float[?, ?] y) {{ v = {route}(w)
        y = Gemm <transA = {trans_a:d}, transB = {trans_b:d}, alpha = {alpha}, beta = {beta}>
            (x, v{", c" * (bias is not None)}) }}"""
    weights = {"w": stored.astype(np.float64 if "Cast" in route else np.float32)} | (
        {} if bias is None else {"c": normal(*bias)}
    )
    x = normal(3, n)
    added = 0 if bias is None else beta * normal(*bias)
    return (
        model(text, opset=draw(opsets), **weights),
        x.T.copy() if trans_a else x,
        w,
        lambda W: alpha * x @ W.T + added,
    )


@st.composite
def convolutions(draw):
    axes = draw(st.sampled_from([1, 2, 2, 2, 3]))
    window, strides, dilations = (
        draw(st.lists(st.integers(1, most), min_size=axes, max_size=axes)) for most in (3, 2, 2)
    )
    pads = draw(st.lists(st.integers(0, 2), min_size=2 * axes, max_size=2 * axes))
    mode = draw(st.sampled_from(["NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]))
    padding = f"pads = {pads}, dilations = {dilations}" if mode == "NOTSET" else f'auto_pad = "{mode}"'
    m = draw(sizes)
    n = draw(sizes)
    bias = draw(st.booleans())
    free = ", ".join("?" * (axes + 2))
    text = (
        f"g (float[{free}] x) => (float[{free}] y) {{ y = Conv <strides = {strides}, {padding}>(x, w{', b' * bias}) }}"
    )
    weights = {"w": normal(m, n, *window)} | ({"b": normal(m)} if bias else {})
    return model(text, opset=draw(opsets), **weights), normal(2, n, *[7, 6, 5][:axes])


@quick
@given(gemms(), st.integers(1, 9))
def test_a_gemm_pair_is_the_truncated_svd(case, rank):
    source, x, w, expected = case
    rank = min(rank, *w.shape)
    result = paired(source, rank)
    assert [node.op_type for node in result.proto.graph.node if node.op_type != "Cast"] == ["Gemm", "Gemm"]
    np.testing.assert_allclose(run(result, x=x)[0], expected(truncated(w, rank)), atol=1e-4)


@quick
@given(convolutions(), st.integers(0, 1))
def test_a_full_rank_convolution_pair_equals_the_original(case, form):
    source, x = case
    np.testing.assert_allclose(run(paired(source, form=form), x=x)[0], run(source, x=x)[0], atol=1e-4)


@quick
@given(convolutions())
def test_rows_times_the_matrix_are_the_convolution(case):
    source, x = case
    (layer,) = find_layers(source)
    (y,) = run(source, x=x)
    every = np.arange(positions(layer, y))
    product = input_rows(layer, x, y.shape, every) @ as_matrix(layer).T + layer.bias
    np.testing.assert_allclose(product, output_rows(layer, y, every), atol=1e-4)


@pytest.mark.parametrize("shape", [(30, 7), (7, 30)])
@pytest.mark.parametrize("true_rank", [0, 3, 7])
def test_matmul_of_any_rank_and_batch_shape(shape, true_rank):
    w = truncated(normal(*shape), true_rank).astype(np.float32)
    x = normal(2, 5, shape[0])
    source = model("g (float[N, T, ?] x) => (float[N, T, ?] y) { y = MatMul(x, w) }", w=w)
    np.testing.assert_allclose(run(paired(source, 5), x=x)[0], x @ truncated(w, 5), atol=1e-4)


def test_a_constant_node_is_a_weight():
    source = model(
        "g (float[N, 2] x) => (float[N, 2] y) { w = Constant <value = float[2, 2] {3, 0, 0, 1}>() y = MatMul(x, w) }"
    )
    np.testing.assert_allclose(run(paired(source, 1), x=np.ones((1, 2), np.float32))[0], [[3, 0]], atol=1e-6)


@pytest.mark.parametrize(("name", "dtype"), [("float16", np.float16), ("bfloat16", ml_dtypes.bfloat16)])
def test_half_precision_is_factorised_in_double_and_stays_half(name, dtype):
    w = normal(64, 48).astype(dtype)
    saved("model.onnx", f"g ({name}[N, 64] x) => ({name}[N, 48] y) {{ y = MatMul(x, w) }}", w=w)
    first, second = map(onnx.numpy_helper.to_array, onnx.load(lrx.rewrite(rank=16).output).graph.initializer)
    assert first.dtype == second.dtype == dtype
    np.testing.assert_allclose(first.astype(float) @ second.astype(float), truncated(w, 16), atol=0.03)


def test_a_shared_weight_is_left_whole_and_counted_once():
    text = """g (int64[N] x) => (float[N, 50] y) { h = Gather(w, x) t = Transpose(w) [head] y = MatMul(h, t) }"""
    w = normal(50, 20)
    saved("model.onnx", text, w=w)
    with pytest.raises(lrx.LrxError, match=r"shared.*--params"):
        lrx.rewrite(rank=4)
    result = lrx.rewrite(rank=4, force=True)
    assert (result.weights_before, result.weights_after) == (1000, 1280)
    np.testing.assert_allclose(run(result.output, x=np.arange(3))[0], w[:3] @ truncated(w, 4).T, atol=1e-4)


@pytest.mark.parametrize(
    ("text", "weights", "reason"),
    [
        (
            "g (float[N, 4, 5, 5] x) => (float[N, 4, 3, 3] y) { y = Conv <group = 4>(x, w) }",
            {"w": normal(4, 1, 3, 3)},
            "depthwise",
        ),
        (
            "g (float[N, 4] x) => (float[N, 4] y) { v = DequantizeLinear(w, s) y = MatMul(x, v) }",
            {"w": np.ones((4, 4), np.int8), "s": np.float32(1)},
            "quantised",
        ),
        ("g (float[4, N] x) => (float[4, N] y) { y = MatMul(w, x) }", {"w": normal(4, 4)}, "left operand"),
        (
            "g (float[N, 4] x) => (float[N, 1] y) { y = MatMul(x, w) }",
            {"w": normal(4, 1)},
            "above the layer's full rank",
        ),
    ],
)
def test_what_cannot_be_paired_says_why(text, weights, reason):
    saved("model.onnx", text, **weights)
    with pytest.raises(lrx.LrxError, match=reason):
        lrx.rewrite(rank=2, layers=["*"], force=True)


def test_break_even_is_the_first_rank_that_does_not_shrink():
    saved("model.onnx", "g (float[N, 6] x) => (float[N, 3] y) { y = MatMul(x, w) }", w=normal(6, 3))
    assert lrx.rewrite(rank=1).weights_after == 9
    with pytest.raises(lrx.LrxError, match="break-even is 2"):
        lrx.rewrite(rank=2)
