"""float16 files, run by ONNX's reference evaluator. Unlike ONNX Runtime on a CPU, it really computes in float16."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import lrx
from tests.architectures import ARCHITECTURES, exported, torch_outputs, unexplained
from tests.graphs import normal, run, saved

pytestmark = [pytest.mark.usefixtures("no_clock"), pytest.mark.filterwarnings("ignore::RuntimeWarning")]

CHAIN = """g (float[N, 32] x) => (float[N, 32] y) {
    [a] p = Gemm(x, wa, ba) q = Relu(p) [b] r = Gemm(q, wb) s = Relu(r) [c] t = Gemm(s, wc) u = Relu(t)
    [d] y = Gemm(u, wd, bd) }"""


def in_float16(path, **feeds):
    return ReferenceEvaluator(onnx.load(path)).run(None, feeds)


def chain(**changes):
    """Saves the model, whose weights are multiplied by `changes`, and returns its function in float64."""
    weights = {f"w{name}": normal(32, 32, seed=seed) / 4 for seed, name in enumerate("abcd")}
    weights |= {"ba": normal(32), "bd": normal(32, seed=1)}
    weights = {name: (values * changes.get(name, 1)).astype(np.float32) for name, values in weights.items()}
    saved("model.onnx", CHAIN, **weights)

    def exact(x):
        x = np.maximum(x.astype(np.float64) @ weights["wa"] + weights["ba"], 0)
        return np.maximum(np.maximum(x @ weights["wb"], 0) @ weights["wc"], 0) @ weights["wd"] + weights["bd"]

    return exact


def casts(path):
    return sum(node.op_type == "Cast" for node in onnx.load(path).graph.node)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_an_architecture_in_float16_and_back(name):
    net, inputs = exported(name)
    result = lrx.rewrite("model.onnx", precision="fp16", calib=inputs(40, 1), device="cpu")
    onnx.checker.check_model(result.output, full_check=True)
    old, new = (onnx.load(path).graph for path in ("model.onnx", result.output))
    assert (new.input, new.output) == (old.input, old.output)
    assert {layer.precision for layer in result.layers} == {"fp16"}
    assert casts(result.output) - casts("model.onnx") <= (6 if name == "bert" else 3)
    feeds = inputs(4, 2)
    wanted = torch_outputs(net, feeds)[0]
    assert 1e-9 < unexplained(in_float16(result.output, **feeds)[0], wanted) < 1e-3

    back = lrx.rewrite(result.output, precision="fp32")
    assert {tensor.data_type for tensor in onnx.load(back.output).graph.initializer} <= {1, 7}  # float32 and int64
    assert unexplained(run(back.output, **feeds)[0], wanted) < 1e-3


@pytest.mark.parametrize(
    ("changes", "in_float32", "reason"),
    [
        ({"wb": 1e5, "wc": 1e-5}, "bc", "largest"),
        ({"wb": 5e3, "wc": 2e-4}, "bc", "largest"),  # these fit, but without headroom
        ({"wb": 1e-7, "wc": 1e3, "wd": 1e4}, "bc", "too much"),  # tiny values vanish
        ({"bd": 1e3}, "d", "too much"),  # the answer is a small signal on a large mean
    ],
)
def test_what_float16_cannot_hold_stays_in_float32(changes, in_float32, reason):
    exact = chain(**changes)
    result = lrx.rewrite("model.onnx", precision="fp16", calib=normal(100, 32), task="regression")
    kept = {layer.name: layer.kept_higher for layer in result.layers if layer.precision != "fp16"}
    assert set(in_float32) <= kept.keys() and "a" not in kept and reason in kept[in_float32[0]]
    x = 2 * normal(50, 32, seed=1)
    assert unexplained(in_float16(result.output, x=x)[0], exact(x)) < 1e-4


def test_a_mask_stays_in_float32_even_if_calibration_never_uses_it():
    net, inputs = exported("bert")
    result = lrx.rewrite("model.onnx", precision="fp16", calib=inputs(40, 1) | {"mask": np.ones((40, 6), int)})
    feeds = inputs(4, 2)
    feeds["mask"][0] = 0  # in float16 this row would be all −∞, whose softmax is NaN
    assert unexplained(in_float16(result.output, **feeds)[0], torch_outputs(net, feeds)[0]) < 1e-3


def test_without_calibration_only_weights_are_lowered_so_nothing_overflows():
    exact = chain(wa=1e4, wb=1e-8, wc=1e6, wd=1e-2)
    result = lrx.rewrite("model.onnx", precision="fp16")
    assert [layer.precision for layer in result.layers] == ["fp16 weights", "fp32", "fp32", "fp16 weights"]
    x = 100 * normal(50, 32)
    assert unexplained(in_float16(result.output, x=x)[0], exact(x)) < 1e-5


def test_the_scores_on_a_cpu_show_the_rounding_of_a_gpu():
    exact = chain()
    x = normal(300, 32, seed=1)
    result = lrx.rewrite("model.onnx", precision="fp16", calib=normal(100, 32), data=x, device="cpu")
    real = np.linalg.norm(in_float16(result.output, x=x)[0] - exact(x)) / np.linalg.norm(exact(x))
    assert result.measured.closeness.relative_error == pytest.approx(real, rel=0.15)


def test_pairs_and_mcbn_compose_with_float16(digits):
    options = {"rank": 32, "calib": digits.x[:100], "mcbn": True, "device": "cpu"}
    half = lrx.rewrite(digits.model, precision="fp16", **options)
    full = lrx.rewrite(digits.model, **options)
    assert half.mcbn_layers == full.mcbn_layers and half.bytes_after < 0.52 * full.bytes_after
    assert [(x.rank, x.precision) for x in half.layers if x.rank] == [(32, "fp16")]
    stats = np.load(digits.stats)
    feeds = {key: stats[key][0] for name in half.mcbn_layers for key in (f"{name}.mean", f"{name}.var")}
    feeds["input"] = digits.x[100:108]
    assert unexplained(in_float16(half.output, **feeds)[0], run(full.output, **feeds)[0]) < 1e-4
    assert lrx.record(half.output, digits.x, draws=4, device="cpu").output.exists()
