"""Every form in which a GPU runs a model, against PyTorch. Without a GPU, the CPU takes the same branches."""

import numpy as np
import onnxruntime as ort
import pytest
import torch
from PIL import Image
from scipy.special import softmax
from torch import nn

import lrx
from lrx.api.loading import open_model
from lrx.core.errors import LrxError
from lrx.evaluate import forms
from lrx.mcbn.engine import Engine
from lrx.mcbn.statistics import read_statistics
from lrx.runtime import devices
from lrx.runtime.context import Context
from tests.networks import settled, under_draw
from tests.runtime.test_session import DEVICES


class Residual(nn.Module):
    """Norms after convolutions of three row lengths, ahead of a convolution, and after a linear layer."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU())
        self.a = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8))
        self.b = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=2), nn.BatchNorm2d(8))
        self.c = nn.Sequential(nn.BatchNorm2d(8), nn.Conv2d(8, 6, 3), nn.BatchNorm2d(6))
        self.head = nn.Sequential(nn.Linear(6, 7), nn.BatchNorm1d(7), nn.ReLU(), nn.Linear(7, 4))

    def forward(self, x):
        x = self.stem(x)
        x = (self.a(x) + self.b(x)).relu()
        return self.head(self.c(x).mean((2, 3)))


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("forms")
    pixels = np.random.default_rng(0).integers(256, size=(70, 8, 8, 3), dtype=np.uint8)
    x = np.ascontiguousarray((pixels.transpose(0, 3, 1, 2) / np.float32(255) - 0.5) / 0.25)
    net = settled(Residual(), x)
    model = lrx.export(net, folder / "net.onnx", input_shape=(3, 8, 8), mean=[0.5], std=[0.25]).output
    stats = lrx.record(model, x, folder / "stats.npz", draws=5, batch_size=8, raw=True, device="cpu").output
    by_draw = np.array([under_draw(net, np.load(stats), draw, x) for draw in range(5)])
    with torch.no_grad():
        logits = net(torch.from_numpy(x)).numpy()
    return {"model": model, "stats": stats, "pixels": pixels, "x": x, "by_draw": by_draw, "logits": logits}


@pytest.fixture(params=DEVICES[1:], ids=str)
def gpu(request, monkeypatch):
    monkeypatch.setattr(devices, "CPU", request.param if request.param.kind == "cpu" else devices.CPU)
    return request.param


def winner(monkeypatch, place):
    """The form at this place in the race is the fastest. Returns the list of the forms that got as far as timing."""
    timed = []
    monkeypatch.setattr(forms, "speed_ratio", lambda *_: timed.append(1) or (2 if len(timed) <= place else 0.5))
    return timed


@pytest.mark.parametrize("place", [0, 1, 2], ids=["stacked", "folded", "fused"])
def test_each_form_runs_each_input_under_its_own_draws(case, gpu, place, monkeypatch):
    timed = winner(monkeypatch, place)
    opened = []
    real = ort.InferenceSession
    monkeypatch.setattr(ort, "InferenceSession", lambda model, *a, **k: opened.append(model) or real(model, *a, **k))
    model = open_model(case["model"]).model
    engine = Engine(model, read_statistics(case["stats"], model, None).bank, Context(gpu, batch_size=8))
    for rows in (slice(0, 61), slice(61, 70)):
        x = case["x"][rows]
        draws = np.random.default_rng(0).integers(5, size=(len(x), 3))
        expected = case["by_draw"][:, rows][draws, np.arange(len(x))[:, None]]
        np.testing.assert_allclose(engine.run(engine.start({"input": x}), draws), expected, atol=1e-4)
    assert len(timed) == 2
    assert opened[-1].count(b"FusedConv\x2a") == 2


def test_a_form_that_differs_or_fails_is_not_used(monkeypatch):
    def refused():
        raise LrxError("cuDNN has no such kernel.")

    winner(monkeypatch, 9)
    assert forms.fastest(1.0, [lambda: 1.01, refused], lambda x: [np.array([x])], devices.CPU) == 1.0
    assert forms.fastest(1.0, [lambda: 1.000001], lambda x: [np.array([x])], devices.CPU) == 1.000001


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 3e-3)])
def test_sample_and_check_match_pytorch(case, gpu, precision, tolerance, monkeypatch):
    timed = winner(monkeypatch, 9)
    monkeypatch.setattr("lrx.evaluate.runner._SECONDS_BEFORE_A_RACE", 0)
    options = {"precision": precision, "device": gpu.kind, "batch_size": 16}
    sampled = lrx.sample(case["model"], case["pixels"], stats=case["stats"], passes=5, **options)
    np.testing.assert_allclose(sampled.arrays["probs"], softmax(case["by_draw"], axis=2).mean(axis=0), atol=tolerance)
    labels = np.arange(70) % 4
    checked = lrx.check(case["model"], (case["pixels"], labels), **options)
    nll = nn.functional.cross_entropy(torch.from_numpy(case["logits"]), torch.from_numpy(labels))
    assert checked.nll == pytest.approx(float(nll), abs=tolerance)
    assert (sampled.precision, checked.precision, len(timed)) == (precision, precision, 3)


def test_a_bundle_computes_in_float16_only_with_data(case):
    expected = softmax(case["by_draw"], axis=2).mean(axis=0)
    for holdout, precision in ((case["x"], "fp16"), (None, "fp32")):
        done = lrx.bundle(case["model"], "b.onnx", stats=case["stats"], passes=5, precision="fp16", holdout=holdout)
        session = ort.InferenceSession("b.onnx", providers=["CPUExecutionProvider"])
        np.testing.assert_allclose(session.run(["probs"], {"input": case["x"]})[0], expected, atol=3e-3)
        assert done.precision == precision


def test_a_precision_that_would_be_slower_is_not_used(case, gpu, caplog):
    with caplog.at_level("INFO", "lrx"):
        sampled = lrx.sample(case["model"], case["x"], stats=case["stats"], passes=2, precision="int8", device=gpu.kind)
    assert sampled.precision == "fp32"
    assert "computes int8 layers in float32" in caplog.text


def test_images_of_8_and_16_bits_are_each_scaled_once(case, tmp_path):
    grey = case["pixels"][:4, :, :, 0]
    for row, pixels in enumerate(grey):
        Image.fromarray(pixels if row % 2 else pixels.astype(np.uint16) * 257).save(tmp_path / f"{row}.png")
    (tmp_path / "list.txt").write_text("".join(f"{row}.png,{row}\n" for row in range(4)))
    scaled = np.repeat((grey[:, None] / np.float32(255) - 0.5) / 0.25, 3, axis=1)
    expected = lrx.check(case["model"], (scaled, np.arange(4))).nll
    for size in (1, 4):
        assert lrx.check(case["model"], "list.txt", batch_size=size).nll == pytest.approx(expected, abs=1e-5)
