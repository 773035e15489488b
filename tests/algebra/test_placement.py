import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import torch

import lrx
from lrx.algebra import placement, trial, with_torch
from lrx.algebra.matrices import in_numpy, product
from lrx.algebra.placement import ON_THE_CPU, Algebra, algebra_for
from lrx.lowrank.svd import decompose
from lrx.runtime.context import Context
from lrx.runtime.devices import CPU, Device
from tests.algebras import ALGEBRAS, run_strictly
from tests.graphs import normal, run, saved, truncated


class Card(Device):
    """torch's CPU, taken for a GPU."""

    accelerated = True


@pytest.fixture
def untried(monkeypatch, caplog):
    caplog.set_level("INFO", "lrx")
    monkeypatch.setattr(placement, "_usable", {})
    monkeypatch.setattr(trial, "_SHAPE", (256, 96))


def set_times(monkeypatch, cpu, card):
    seconds = iter([cpu, card])
    monkeypatch.setattr(trial, "_timed", lambda function: (function(), next(seconds)))


@pytest.mark.usefixtures("no_clock")
@pytest.mark.parametrize("device", ALGEBRAS[1:])
def test_a_rewrite_with_torch_is_as_good_as_with_numpy(digits, monkeypatch, device):
    options = {"params": 0.3, "precision": "int8", "calib": digits.x[:100], "force": True, "device": "cpu"}
    expected = lrx.rewrite(digits.model, "numpy.onnx", **options)
    called = set()

    def strictly(_, function, *arguments):
        called.add(function.__name__)
        return run_strictly(device, function, *arguments)

    monkeypatch.setattr(Algebra, "run", strictly)
    found = lrx.rewrite(digits.model, "torch.onnx", **options)
    assert called >= {"weighted_spectrum", "_solved", "_through_pair", "_refit", "_balanced_basis"}
    for ours, theirs in zip(found.layers, expected.layers, strict=True):
        assert (ours.rank, ours.form) == (theirs.rank, theirs.form)
        assert (ours.relative_error or 0) == pytest.approx(theirs.relative_error or 0, rel=0.01)
    dense, ours, theirs = (run(path, input=digits.x)[0] for path in (digits.model, found.output, expected.output))
    assert np.linalg.norm(ours - dense) == pytest.approx(np.linalg.norm(theirs - dense), rel=0.05)


@pytest.mark.usefixtures("untried")
@pytest.mark.parametrize("device", [Card(), pytest.param(Device("cuda"), marks=pytest.mark.gpu)], ids=str)
def test_auto_gives_a_large_decomposition_to_the_gpu_without_any_data(monkeypatch, caplog, device):
    set_times(monkeypatch, cpu=2, card=1)
    monkeypatch.setattr("lrx.rewriting.device.Device", lambda _: device)
    w = normal(40, 30)
    source = saved("m.onnx", "g (float[N, 40] x) => (float[N, 30] y) { y = MatMul(x, w) }", w=w)
    lrx.rewrite(source, "small.onnx", rank=5)
    assert "linear algebra" not in caplog.text

    monkeypatch.setattr(placement, "_CPU_SPEED", 1.0)
    monkeypatch.setattr("lrx.core.blas.gram", lambda x: x.T @ x if len(x) == trial._SHAPE[0] else pytest.fail("NumPy"))
    result = lrx.rewrite(source, "large.onnx", rank=5)
    assert f"The linear algebra runs on {device}." in caplog.text
    np.testing.assert_allclose(run(result.output, x=np.eye(40, dtype=np.float32))[0], truncated(w, 5), atol=1e-5)


@pytest.mark.usefixtures("untried")
@pytest.mark.parametrize("fault", ["differed", "no faster", "cannot use the GPU"])
def test_a_gpu_that_fails_its_trial_is_not_used(monkeypatch, caplog, fault):
    def rounded_like_tf32(left, right):
        return product(left, right) if in_numpy(left) else product(left.half().to(left.dtype), right)

    def without_cuda(*_):
        raise AssertionError("Torch not compiled with CUDA enabled")

    set_times(monkeypatch, cpu=2, card=3 if fault == "no faster" else 1)
    if fault == "differed":
        monkeypatch.setattr(trial, "product", rounded_like_tf32)
    if fault == "cannot use the GPU":
        monkeypatch.setattr(with_torch, "_uploaded", without_cuda)
    assert [algebra_for(Context(Card()), 1e15) for _ in range(2)] == [ON_THE_CPU] * 2
    assert caplog.text.count(fault) == 1


@pytest.mark.gpu
def test_a_real_gpu_passes_its_trial():
    assert trial.failure_in_trial(Device("cuda")) is None


@pytest.mark.usefixtures("untried")
def test_the_cpu_starts_afresh_when_the_gpu_runs_out_of_memory(caplog):
    def doubled(x):
        x *= 2
        if not in_numpy(x):
            raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
        return x

    assert Algebra(Card()).run(doubled, np.ones(3)).tolist() == [2, 2, 2]
    assert "the GPU ran out of memory" in caplog.text


@pytest.mark.parametrize("owner", [torch.backends, torch.backends.cuda.matmul], ids=["everywhere", "matmul"])
def test_the_callers_tf32_and_autocast_are_off_only_meanwhile(owner):
    def settings(x):
        return torch.backends.cuda.matmul.fp32_precision, x @ x

    owner.fp32_precision = "tf32"
    try:
        with torch.autocast("cpu"):
            precision, square = with_torch.call_on(CPU, settings, normal(4, 4))
        assert (precision, square.dtype) == ("ieee", np.float32)
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    finally:
        owner.fp32_precision = "none"
    assert torch.backends.cuda.matmul.fp32_precision == "none"


@pytest.mark.parametrize("device", ALGEBRAS)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
def test_weights_of_any_type_and_layout_are_decomposed_in_float64(device, dtype):
    matrix = normal(9, 6).astype(dtype)[::-1]
    matrix.flags.writeable = False
    expected = np.linalg.svd(matrix.astype(float), compute_uv=False) ** 2
    np.testing.assert_allclose(run_strictly(device, decompose, matrix).energies, expected, rtol=1e-12)


def test_a_cpu_never_imports_torch_however_large_the_work(digits):
    code = f"""if True:
        import sys, lrx, lrx.algebra.placement
        lrx.algebra.placement._CPU_SPEED = 1.0
        lrx.rewrite({str(digits.model)!r}, "a.onnx", rank=8, device="cpu")
        lrx.algebra.placement.cuda_problem = lambda _: "no NVIDIA driver was found"
        lrx.rewrite({str(digits.model)!r}, "b.onnx", rank=8, device="auto")
        print("torch" in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
