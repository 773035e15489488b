"""Files from ONNX Runtime's own quantisers, in `inspect`, `check`, `bench` and `rewrite`."""

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import lrx
from tests.graphs import normal, run, saved

NETWORK = """g (float[N, 3, 4, 4] x) => (float[N, 10] y) {
    [conv] c = Conv<pads = [1, 1, 1, 1]>(x, "conv.weight", "conv.bias") r = Relu(c) f = Flatten(r)
    [hidden] h = MatMul(f, "hidden.weight") t = Relu(h) [fc] z = Gemm<transB = 1>(t, "fc.weight", "fc.bias")
    y = ENDING(z) }"""
SHAPES = {"conv.weight": (8, 3, 3, 3), "conv.bias": (8,), "hidden.weight": (128, 32), "fc.weight": (10, 32)}
X = normal(200, 3, 4, 4)


def network(ending="Identity"):
    weights = {name: normal(*shape) / 5 for name, shape in (SHAPES | {"fc.bias": (10,)}).items()}
    return saved("float.onnx", NETWORK.replace("ENDING", ending), **weights)


class Reader(quantization.CalibrationDataReader):
    def __init__(self):
        self.batches = iter([{"x": X}])

    def get_next(self):
        return next(self.batches, None)


def static(form, **options):
    options |= {"quant_format": form, "activation_type": quantization.QuantType.QUInt8, "reduce_range": True}
    return lambda source: quantization.quantize_static(source, "small.onnx", Reader(), per_channel=True, **options)


def dynamic(source):
    quantization.quantize_dynamic(source, "small.onnx", weight_type=quantization.QuantType.QUInt8)


def four_bits(source):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantiser = MatMulNBitsQuantizer(onnx.load(source), block_size=32)
    quantiser.process()
    onnx.save(quantiser.model.model, "small.onnx")


FORMS = {
    "QDQ": (static(quantization.QuantFormat.QDQ), ["int8"] * 3),
    "trained": (static(quantization.QuantFormat.QDQ, extra_options={"AddQDQPairToWeight": True}), ["int8"] * 3),
    "QOperator": (static(quantization.QuantFormat.QOperator), ["int8"] * 3),
    "dynamic": (dynamic, ["int8"] * 3),
    "MatMulNBits": (four_bits, ["fp32", "int4 weights", "fp32"]),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_quantised_file_lists_the_layers_of_its_source(form):
    quantise, precisions = FORMS[form]
    quantise(network())
    source, found = lrx.inspect("float.onnx"), lrx.inspect("small.onnx")
    assert [(x.name, x.shape, x.macs) for x in found.layers] == [(x.name, x.shape, x.macs) for x in source.layers]
    assert [layer.precision for layer in found.layers] == precisions
    assert (found.weights, found.macs) == (source.weights, 8 * 27 * 16 + 128 * 32 + 320)
    with pytest.raises(lrx.LrxError, match="quantised already"):
        lrx.rewrite("small.onnx", precision="int8", calib=X)


@pytest.mark.parametrize("ending", ["Identity", "Softmax", "Sigmoid"])
@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_a_quantised_file_is_scored_as_its_source_is(form, ending):
    FORMS[form][0](network(ending))
    ours, theirs = (run(path, x=X)[0] for path in ("small.onnx", "float.onnx"))
    found = lrx.check("small.onnx", X, against="float.onnx", batch_size=len(X))
    assert found.task == lrx.check("float.onnx", X, against="float.onnx").task
    same = (ours > 0.5) == (theirs > 0.5) if ending == "Sigmoid" else ours.argmax(1) == theirs.argmax(1)
    assert found.agreement == pytest.approx(100 * same.mean(), abs=0.3) and found.kl < 0.05
    assert lrx.bench("small.onnx", against="float.onnx", batch_sizes=[2], seconds=0).timings[0].speedup > 0


def test_the_float_layers_of_a_partly_quantised_file_can_be_paired():
    four_bits(network())
    result = lrx.rewrite("small.onnx", rank=4, force=True)
    assert [(x.name, x.rank) for x in result.layers] == [("hidden", None), ("fc", 4)]
    listed = lrx.inspect(result.output)
    assert (result.weights_after, result.macs_after) == (listed.weights, listed.macs)
    assert result.weights_before - result.weights_after == 320 - 4 * 42


@pytest.mark.parametrize("options", [{"rank": 4}, {"params": 0.5}, {"macs": 0.5}, {"max_drop": 5}])
def test_a_wholly_quantised_file_cannot_be_paired(options):
    FORMS["QDQ"][0](network())
    with pytest.raises(lrx.LrxError, match="quantised"):
        lrx.rewrite("small.onnx", calib=X, **options)


def test_a_product_of_two_quantised_activations_is_no_layer():
    text = "g (uint8[N, 4, 4] x) => (int32[N, 4, 4] y) { y = MatMulInteger(x, x) }"
    assert lrx.inspect(saved("model.onnx", text)).layers == ()


def test_weights_that_are_only_stored_in_int8():
    text = """g (float[N, 8] x) => (float[N, 4] y) {
        c = Cast<to = 1>(v) m = Mul(c, s) h = MatMul(x, m)
        d = DequantizeLinear(w, t) e = Transpose(d) y = MatMul(h, e) }"""
    weights = {"v": np.ones((8, 6), np.int8), "s": normal(6), "w": np.ones((4, 6), np.int8), "t": np.float32(1)}
    found = lrx.inspect(saved("model.onnx", text, **weights))
    assert [(x.shape, x.precision) for x in found.layers] == [((6, 8), "int8 weights"), ((4, 6), "int8 weights")]
    assert found.weights == found.macs == 72
