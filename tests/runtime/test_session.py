import numpy as np
import onnxruntime as ort
import pytest

import lrx
from lrx.runtime import devices
from lrx.runtime.devices import CPU, Device, choose_device
from lrx.runtime.session import Session
from tests.graphs import model, normal, run


class CpuDrivenLikeCuda(Device):
    """Takes every branch that a GPU does (padding, bound outputs, stacked draws), but computes on the CPU."""

    accelerated = True


DEVICES = [CPU, CpuDrivenLikeCuda(), pytest.param(Device("cuda"), marks=pytest.mark.gpu)]
W = normal(4, 3)


def product(batch="N"):
    return model(f"g (float[{batch}, 4] x) => (float[{batch}, 3] y) {{ y = MatMul(x, w) }}", w=W)


@pytest.mark.parametrize("device", DEVICES, ids=str)
@pytest.mark.parametrize("capture", [False, True])
@pytest.mark.parametrize("batch", ["N", 4])
def test_reused_buffers_never_give_stale_or_overwritten_results(device, batch, capture):
    session = Session(product(batch), device, capture=capture)
    inputs = [normal(rows, 4, seed=seed) for seed, rows in enumerate([5, 5, 5, 5, 2, *range(6, 20), 19, 5])]
    outputs = [session.run_rows({"x": x})["y"] for x in inputs]
    for x, y in zip(inputs, outputs, strict=True):
        np.testing.assert_allclose(y, x @ W, atol=1e-5)


@pytest.mark.parametrize("device", DEVICES, ids=str)
def test_every_run_sees_its_own_indices(device):
    body = "a = Gather(x, i) b = Gather(x, j) y = Mul(a, b)"
    text = f"g (float[N, 2] x, int64[R] i, int64[1] j) => (float[R, 2] y) {{ {body} }}"
    session = Session(model(text), device)
    rng = np.random.default_rng(0)
    for rows, size in ((3, 4), (9, 4), (2, 1)):
        x = normal(rows, 2, seed=rows)
        i, j = rng.integers(rows, size=(5, size)), rng.integers(rows, size=(5, 1))
        np.testing.assert_allclose(session.run_indexed({"x": x}, {"i": i, "j": j}), x[i] * x[j], atol=1e-6)


def test_queued_runs_that_go_wrong_are_not_used(monkeypatch):
    monkeypatch.setattr("lrx.runtime.session.run_queued", lambda *_: np.zeros((2, 1, 2), np.float32))
    session = Session(
        model("g (float[N, 2] x, int64[R] i) => (float[R, 2] y) { y = Gather(x, i) }"), CpuDrivenLikeCuda()
    )
    x, i = normal(3, 2), np.array([[2], [0]])
    np.testing.assert_array_equal(session.run_indexed({"x": x}, {"i": i}), x[i])


def test_a_wrong_shape_is_refused_before_the_runtime_sees_it():
    with pytest.raises(lrx.LrxError, match=r"takes x float32 \[\?, 4\], but the data has shape \[2, 5\]"):
        Session(product()).run({"x": normal(2, 5)})


def test_cuda_never_falls_back(monkeypatch, capfd):
    """With a driver but no GPU 99, ONNX Runtime lists CUDA and may quietly use the CPU."""
    monkeypatch.setattr(devices, "_driver_present", lambda: True)
    with pytest.raises(lrx.LrxError, match="--device cuda:99"):
        choose_device("cuda:99")
    assert capfd.readouterr() == ("", "")
    with pytest.raises(lrx.LrxError):
        Session(product(), Device("cuda", 99))


def test_the_clash_of_two_packages_is_named(monkeypatch):
    monkeypatch.setattr(ort, "get_available_providers", lambda: ["CPUExecutionProvider"])
    monkeypatch.setattr(devices, "_installed", lambda _: True)
    assert "uninstall both" in devices.cuda_problem.__wrapped__(Device("cuda"))


def test_auto_says_what_it_chose(caplog):
    with caplog.at_level("INFO", "lrx"):
        device = choose_device("auto")
    assert ("the CPU" if device == CPU else "cuda:0") in caplog.text


@pytest.mark.parametrize("device", DEVICES[1:], ids=str)
def test_every_command_matches_the_cpu(digits, device, monkeypatch):
    def results(name):
        stats = np.load(lrx.record(digits.model, digits.train, draws=8, device=name).output)
        small = lrx.rewrite(digits.model, rank=16, calib=digits.train, device=name, batch_size=64).output
        sampled = [
            lrx.sample(digits.model, digits.test, stats=digits.stats, method=method, passes=8, device=name).arrays[
                "probs"
            ]
            for method in ("shared", "independent", "sbn", "fast")
        ]
        swept = lrx.sweep(digits.model, digits.test, ranks=[8], device=name).rows[0].nll
        checked = lrx.check(digits.model, digits.test, device=name).nll
        return [*(stats[key] for key in stats["names"]), *sampled, swept, checked, run(small, input=digits.x)[0] / 100]

    expected = results("cpu")
    monkeypatch.setattr(devices, "CPU", device if device.kind == "cpu" else CPU)
    for found, wanted in zip(results(device.kind), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4, rtol=1e-4)
