"""Models as other exporters spell them."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import lrx
from lrx.api.loading import open_model
from lrx.graph.files import load
from lrx.graph.layers import find_layers
from lrx.lowrank.costs import Pair
from lrx.lowrank.svd import as_matrix, decompose, projected
from lrx.mcbn.batch_layout import try_free_batch
from lrx.passes.fingerprint import fingerprint
from lrx.passes.pairs import Form, replace_layers
from tests.graphs import model, norm_weights, normal, proto, run, saved, truncated

W = normal(64, 4) @ normal(4, 64)  # of rank 4, so that a pair computes what it does
X = normal(5, 64)


def paired(path):
    """The path of the model with its layers at rank 4, which must compute what the source does."""
    result = lrx.rewrite(path, "small.onnx", rank=4, device="cpu")
    onnx.checker.check_model(result.output)
    assert result.weights_after < result.weights_before / 4
    return result.output


def ints(*values):
    return np.array(values, np.int64)


@pytest.mark.parametrize(("opset", "ir"), [(6, 3), (7, 3), (9, 4), (10, 5)])
def test_an_old_opset_is_converted(opset, ir):
    listed = ", float[64, 64] w, float[64] b" * (ir == 3)
    text = f"""g (float[N, 64] x{listed}) => (float[N, 64] y) {{
        h = Gemm<{"broadcast = 1" if opset == 6 else "alpha = 1.0"}>(x, w, b)
        y = Clip<min = -3.0, max = 9.0>(h) }}"""
    source = proto(text, opset=opset, ir=ir, w=W, b=normal(64))
    onnx.helper.set_model_props(source, {"author": "someone"})
    if opset == 6:  # the converter needs every size there
        source.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 5
    onnx.save(source, "old.onnx")
    output = paired("old.onnx")
    np.testing.assert_allclose(run(output, x=X)[0], np.clip(X @ W + normal(64), -3, 9), atol=1e-3)
    assert (load(output).opset, load(output).metadata["author"]) == (11, "someone")


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(("opset", "op"), [(9, "Upsample"), (10, "Resize")])
def test_an_old_resize_keeps_its_sampling(opset, op, mode):
    text = f'g (float[N, 1, 4, 4] x) => (float[N, 1, 10, 12] y) {{ y = {op}<mode = "{mode}">(x, s) }}'
    saved("old.onnx", text, opset=opset, ir=5, s=np.float32([1, 1, 2.5, 3]))
    x = normal(2, 1, 4, 4)
    np.testing.assert_allclose(run(open_model("old.onnx").model, x=x)[0], run("old.onnx", x=x)[0], atol=1e-6)


def test_an_opset_that_cannot_be_converted_is_named():
    saved("old.onnx", "g (float[N, 4] x) => (float[N, 4] y) { y = Affine(x) }", opset=1, ir=3)
    with pytest.raises(lrx.LrxError, match=r"old\.onnx: has opset 1, .* cannot be converted"):
        lrx.inspect("old.onnx")


def test_weights_stop_being_inputs_and_other_defaults_do_not():
    text = """g (float[N, 64] x, float[64, 64] w, float gain) => (float[N, 64] y) {
        h = MatMul(x, w) y = Mul(h, gain) }"""
    output = paired(saved("model.onnx", text, w=W, gain=np.float32(1)))
    np.testing.assert_allclose(run(output, x=X, gain=np.array(2, np.float32))[0], 2 * X @ W, atol=1e-3)


@pytest.mark.parametrize(
    ("nodes", "stored"),
    [
        ("w = Reshape(a, s)", {"a": W.ravel(), "s": ints(64, 64)}),
        ("w = Concat<axis = 0>(a, b)", {"a": W[:20], "b": W[20:]}),
        ("t = Mul(a, b) w = Transpose(t)", {"a": W.T / 2, "b": np.float32(2)}),
        ("w = Slice(a, s, e)", {"a": np.vstack([W, W]), "s": ints(0), "e": ints(64)}),
        ("w, rest = Split<num_outputs = 2>(a)", {"a": np.vstack([W, -W])}),
        ("z = ConstantOfShape(s) w = Add(a, z)", {"a": W, "s": ints(64, 64)}),
    ],
    ids=["Reshape", "Concat", "Mul", "Slice", "Split", "ConstantOfShape"],
)
def test_a_weight_behind_constant_operators_is_paired(nodes, stored):
    saved("model.onnx", f"g (float[N, 64] x) => (float[N, 64] y) {{ {nodes} y = MatMul(x, w) }}", **stored)
    np.testing.assert_allclose(run(paired("model.onnx"), x=X)[0], X @ W, atol=1e-3)


@pytest.mark.parametrize(
    ("nodes", "stored"),
    [
        ("c = Cast<to = 1>(a) w = Mul(c, s)", {"a": W.astype(np.int8), "s": np.float32(0.1)}),
        ("q = QuantizeLinear(a, s) d = DequantizeLinear(q, s) w = Neg(d)", {"a": W, "s": np.float32(0.1)}),
        ("c = Cast<to = 1>(a) w = Reshape(c, s)", {"a": W.astype(np.float16).ravel(), "s": ints(64, 64)}),
        ("w = MatMul(a, b)", {"a": normal(64, 4), "b": normal(4, 64)}),
        ("w = Neg(a) z = MatMul(x, a)", {"a": W}),
    ],
    ids=["int8", "QDQ", "float16", "factors", "tied"],
)
def test_folding_neither_undoes_quantisation_nor_grows_the_file(nodes, stored):
    outputs = "float[N, 64] y" + ", float[N, 64] z" * ("z =" in nodes)
    saved("model.onnx", f"g (float[N, 64] x) => ({outputs}) {{ {nodes} y = MatMul(x, w) }}", **stored)
    opened = open_model("model.onnx").model
    assert opened.nbytes < load("model.onnx").nbytes + 100
    assert ("Dequantize" in str(opened.proto)) == ("Dequantize" in nodes)
    np.testing.assert_allclose(run(opened, x=X)[0], run("model.onnx", x=X)[0], atol=1e-4)


def test_normalising_keeps_the_fingerprint_until_the_weights_change():
    text = """g (float[N, 64] x) => (float[N, 64] y) {
        n = BatchNormalization(x, g, b, m, v) w = Neg(a) h = MatMul(n, w) y = Clip<min = 0.0>(h) }"""
    saved("model.onnx", text, opset=9, ir=4, a=W, **norm_weights(64))
    as_stored = fingerprint(load("model.onnx"))
    assert fingerprint(open_model("model.onnx").model) == as_stored
    assert fingerprint(open_model(lrx.rewrite("model.onnx", mcbn=True).output).model) == as_stored
    assert fingerprint(open_model(lrx.rewrite("model.onnx", rank=4).output).model) != as_stored


@pytest.mark.parametrize("bias", [np.float32([np.nan]), np.float32([0] * 63 + [np.nan])], ids=["one", "many"])
def test_a_nan_weight_is_refused_by_name_but_can_be_inspected(bias):
    saved("model.onnx", "g (float[N, 64] x) => (float[N, 64] y) { h = MatMul(x, w) y = Add(h, b) }", w=W, b=bias)
    with pytest.raises(lrx.LrxError, match="weights b hold NaN"):
        lrx.bench("model.onnx")
    assert len(lrx.inspect("model.onnx").layers) == 1


def test_a_mask_may_be_infinite_and_a_filler_nan():
    text = "g (float[N, 2] x) => (float[N, 2] y) { h = Add(x, mask) bad = IsNaN(x) y = Where(bad, filler, h) }"
    saved("model.onnx", text, mask=np.float32([0, -np.inf]), filler=np.float32(np.nan))
    assert open_model("model.onnx").model.weight_count == 3


def test_external_data_needs_no_length():
    text = "g (float[N, 64] x) => (float[N, 64] y) { y = Gemm(x, w, b) }"
    source = proto(text, w=W, b=normal(64))
    source.graph.initializer.insert(0, onnx.helper.make_tensor("packed", onnx.TensorProto.INT4, [3], b"\x21\x03", True))
    onnx.save(source, "model.onnx", save_as_external_data=True, location="weights.bin", size_threshold=0)
    source = onnx.load("model.onnx", load_external_data=False)
    for tensor in source.graph.initializer:
        assert tensor.external_data.pop().key == "length"
    Path("model.onnx").write_bytes(source.SerializeToString())
    loaded = load("model.onnx")
    assert loaded.values(loaded.initializers["packed"]).tolist() == [1, 2, 3]
    np.testing.assert_allclose(run(loaded, x=X)[0], X @ W + normal(64), atol=1e-3)


def test_layers_that_shared_a_weight_share_its_factors():
    text = """g (float[N, 64] x) => (float[N, 64] y) {
        a = Gemm<transB = 1>(x, w) b = Gemm<transB = 1>(a, w) t = Transpose(w) y = MatMul(b, t) }"""
    w = normal(64, 64) / 8
    source = model(text, w=w)
    layers = find_layers(source)
    assert [layer.weight.readers for layer in layers] == [{"a", "b", "y"}] * 3
    spectrum = decompose(as_matrix(layers[0]))
    result = replace_layers(source, [projected(layer, Pair(4, Form.CHANNEL), spectrum) for layer in layers])
    assert result.weight_count == 2 * 4 * 64
    np.testing.assert_allclose(run(result, x=X)[0], X @ np.linalg.matrix_power(truncated(w, 4).T, 3), atol=1e-4)


@pytest.mark.parametrize(
    ("nodes", "shape"),
    [
        ("y = Reshape(x, s)", (1, -1)),
        ("y = Reshape<allowzero = 1>(x, s)", (1, -1)),
        ("y = Reshape(x, s)", (1, 16)),
        ("r = Reshape(x, s) p = Softmax(r) back = Constant<value_ints = [1, 16]>() y = Reshape(p, back)", (4, 4)),
        (
            "t = Transpose<perm = [1, 0, 2, 3]>(x) r = Reshape(t, s) b = Transpose<perm = [1, 0, 2]>(r) y = Flatten(b)",
            (4, 1, 4),
        ),
        ("r = Resize(x, , , s) y = Flatten(r)", (1, 4, 1, 4)),
    ],
)
def test_a_batch_of_one_inside_the_graph_is_freed(nodes, shape):
    source = model(f"g (float[1, 4, 2, 2] x) => (float[1, 16] y) {{ {nodes} }}", s=ints(*shape))
    x = normal(5, 4, 2, 2)
    expected = np.concatenate([run(source, x=row[None])[0] for row in x])
    np.testing.assert_allclose(run(try_free_batch(source), x=x)[0], expected, atol=1e-6)


def test_a_batch_is_not_freed_where_rows_would_mix():
    text = "g (float[1, 4, 4] x) => (float[1, 16] y) { t = Transpose<perm = [1, 0, 2]>(x) y = Reshape(t, s) }"
    assert try_free_batch(model(text, s=ints(1, 16))) is None


def streaming(batch):
    """A scalar first, then a state with the batch second, which is an output too."""
    text = f"""g (float rate, float[{batch}, 64] x, float[2, {batch}, 64] state)
        => (float[{batch}, 64] y, float[2, {batch}, 64] next, float level) {{
        scaled = Mul(x, rate)
        n = BatchNormalization(scaled, g, b, m, v)
        next = Add(state, n)
        last = Gather(next, one)
        y = MatMul(last, w)
        level = ReduceMax<keepdims = 0>(rate) }}"""
    saved("model.onnx", text, w=W / 16, one=np.int64(1), **norm_weights(64))
    saved("free.onnx", text.replace(f"{batch}, 64]", "N, 64]"), w=W / 16, one=np.int64(1), **norm_weights(64))
    feeds = {"rate": np.array(0.5, np.float32), "x": normal(301, 64), "state": normal(2, 301, 64)}
    return feeds, run("free.onnx", **feeds)[0]


@pytest.mark.parametrize("batch", ["N", 1, 3])
def test_a_model_with_a_scalar_and_a_state_is_scored_and_rewritten(batch):
    feeds, logits = streaming(batch)
    labels = np.where(np.arange(301) < 100, logits.argmin(1), logits.argmax(1))
    np.savez("data.npz", y=labels, **feeds)
    assert lrx.check("model.onnx", "data.npz", task="classification", device="cpu").top1 == pytest.approx(20100 / 301)
    assert lrx.inspect("model.onnx").inputs == tuple(map(str, load("model.onnx").inputs))
    output = lrx.rewrite("model.onnx", rank=4, calib=feeds, device="cpu").output
    assert onnx.load(output).graph.input == onnx.load("model.onnx").graph.input
    assert not any(node.op_type == "Transpose" for node in onnx.load(output).graph.node)
    rows = 1 if batch == 1 else 3
    few = feeds | {"x": feeds["x"][:rows], "state": feeds["state"][:, :rows]}
    np.testing.assert_allclose(run(output, **few)[0], logits[:rows], atol=1e-2)


@pytest.mark.parametrize("batch", ["N", 1])
def test_a_bundle_of_such_a_model_takes_its_own_inputs_at_any_batch_size(batch):
    feeds, _ = streaming(batch)
    options = {"passes": 4, "task": "classification"}
    stats = lrx.record("model.onnx", feeds, draws=4, raw=True, device="cpu").output
    lrx.sample("model.onnx", feeds, "samples.npz", stats=stats, device="cpu", **options)
    bundle = lrx.bundle("model.onnx", stats=stats, **options).output
    np.testing.assert_allclose(run(bundle, **feeds)[0], np.load("samples.npz")["probs"], atol=1e-4)
