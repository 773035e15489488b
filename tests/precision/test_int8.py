"""int8 files, as plain ONNX Runtime runs them, against PyTorch."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnx import numpy_helper

import lrx
from tests.architectures import ARCHITECTURES, exported, torch_outputs, unexplained
from tests.graphs import normal, run, saved

pytestmark = pytest.mark.usefixtures("no_clock")

INTEGER_KERNELS = ("QLinearConv", "QGemm", "MatMulIntegerToFloat", "QLinearMatMul")


def kernels(path):
    """How often each operator occurs once ONNX Runtime has optimised the file with its default settings."""
    options = ort.SessionOptions()
    options.log_severity_level = 3
    options.optimized_model_filepath = "optimised.onnx"
    ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return Counter(node.op_type for node in onnx.load("optimised.onnx").graph.node)


def signature(path):
    graph = onnx.load(path).graph
    return [(value.name, value.type) for value in (*graph.input, *graph.output)]


def integer_weights(path):
    graph = onnx.load(path).graph
    read = {node.input[0] for node in graph.node if node.op_type == "DequantizeLinear"}
    arrays = (numpy_helper.to_array(tensor) for tensor in graph.initializer if tensor.name in read)
    return [values for values in arrays if values.dtype == np.int8]


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_architecture_in_int8(name):
    net, inputs = exported(name)
    result = lrx.rewrite("model.onnx", precision="int8", calib=inputs(200, 1), device="cpu")
    onnx.checker.check_model(result.output, full_check=True)
    assert signature(result.output) == signature("model.onnx")

    feeds = inputs(4 if name == "fixed batch" else 32, 2)
    found = run(result.output, **feeds)
    for ours, theirs in zip(found, torch_outputs(net, feeds), strict=True):
        assert unexplained(ours, theirs) < 0.03

    other_batch = {
        key: np.concatenate([x[:1], inputs(3, 3)[key] * (1 if x.dtype.kind == "i" else 9)]) for key, x in feeds.items()
    }
    np.testing.assert_allclose(run(result.output, **other_batch)[0][0], found[0][0], atol=1e-5)

    integer = [layer.name for layer in result.layers if layer.precision == "int8"]
    assert integer and sum(kernels(result.output)[op] for op in INTEGER_KERNELS) == len(integer)
    assert [np.abs(values.astype(int)).max() <= 64 for values in integer_weights(result.output)] == [True] * len(
        integer
    )
    listed = lrx.inspect(result.output).layers
    assert [(x.name, x.shape, x.precision, x.macs) for x in listed] == [
        (x.name, x.shape, x.precision, x.macs_before) for x in result.layers
    ]
    assert result.bytes_after < 0.6 * result.bytes_before


def test_pairs_in_int8_are_nearly_as_good_as_in_float(digits):
    options = {"params": 0.3, "calib": digits.x[:200], "device": "cpu"}
    in_float = lrx.rewrite(digits.model, **options)
    in_int8 = lrx.rewrite(digits.model, precision="int8", **options)
    wanted = torch_outputs(digits.net, {"x": digits.x[200:]})[0]
    errors = [unexplained(run(each.output, input=digits.x[200:])[0], wanted) for each in (in_float, in_int8)]
    assert errors[1] < 1.2 * errors[0] + 1e-4
    pairs = sum(bool(layer.rank) for layer in in_int8.layers)
    assert pairs and sum(kernels(in_int8.output)[op] for op in INTEGER_KERNELS) == len(in_int8.layers) + pairs


TWO_LAYERS = "g (float[N, 32] x) => (float[N, 32] y) { [a] h = MatMul(x, v) r = Tanh(h) [b] y = MatMul(r, w) }"


def test_a_layer_that_int8_would_wreck_computes_in_float():
    """Its inputs have heavy tails in every channel, and the small ones matter."""
    x = normal(400, 32)
    x[::10] *= 1000
    v, w = normal(32, 32) / 6, normal(32, 32, seed=1)
    result = lrx.rewrite(saved("model.onnx", TWO_LAYERS, v=v, w=w), precision="int8", calib=x, task="regression")
    assert [layer.precision for layer in result.layers] == ["int8 weights", "int8"]
    assert "too much" in result.layers[0].kept_higher
    x = normal(50, 32, seed=5)
    assert unexplained(run(result.output, x=x)[0], np.tanh(x @ v) @ w) < 0.01


def test_layers_that_are_no_faster_only_store_int8(monkeypatch):
    monkeypatch.setattr("lrx.precision.speed.int8_gain", lambda *_: 0.9)
    saved("model.onnx", TWO_LAYERS, v=normal(32, 32) / 6, w=normal(32, 32, seed=1))
    result = lrx.rewrite("model.onnx", precision="int8", calib=normal(100, 32))
    assert {(x.precision, x.kept_higher) for x in result.layers} == {("int8 weights", "it is no faster in int8")}
    assert not {"Cast", "Mul", "DequantizeLinear"} & kernels(result.output).keys()


def test_only_the_named_layers_are_lowered():
    saved("model.onnx", TWO_LAYERS, v=normal(32, 32) / 6, w=normal(32, 32, seed=1))
    result = lrx.rewrite("model.onnx", precision="int8", calib=normal(100, 32), layers=["b"])
    assert [layer.precision for layer in lrx.inspect(result.output).layers] == ["fp32", "int8"]


def test_a_float16_model_goes_to_int8_and_keeps_its_types():
    v, w = normal(32, 32, dtype=np.float16) / 6, normal(32, 32, seed=1, dtype=np.float16)
    saved("model.onnx", TWO_LAYERS.replace("float", "float16"), v=v, w=w)
    x = normal(200, 32, dtype=np.float16)
    result = lrx.rewrite("model.onnx", precision="int8", calib=x[:150])
    assert [layer.precision for layer in result.layers] == ["int8", "int8"]
    assert signature(result.output) == signature("model.onnx")
    assert unexplained(run(result.output, x=x[150:])[0], np.tanh(x[150:].astype(float) @ v) @ w) < 0.01
