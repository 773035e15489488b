"""One small trained network, shared by the tests that need a real one."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

import lrx
from lrx.lowrank import costs
from lrx.rewriting.speedup import Speedup
from lrx.runtime.devices import Device, cuda_problem
from samples.digits import load_digits, train


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (problem := cuda_problem(Device("cuda"))):
        pytest.skip(problem)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    folder, parts = tmp_path_factory.mktemp("digits"), load_digits()
    net = train(*parts["train"], epochs=4)
    for name, (x, y) in parts.items():
        np.savez(folder / f"{name}.npz", x=x, y=y)
    files = {name: folder / f"{name}.npz" for name in (*parts, "stats")}
    model = lrx.export(net, folder / "digits.onnx", input_shape=(1, 8, 8)).output
    lrx.record(model, files["train"], files["stats"], draws=64, holdout=files["holdout"], device="cpu")
    return SimpleNamespace(net=net, model=model, x=parts["test"][0], y=parts["test"][1], **files)


@pytest.fixture
def no_clock(monkeypatch):
    """Every timing has a set answer: int8 is twice as fast, and time otherwise follows the weights or the bytes."""

    def race(_, layer, pair):
        return float(layer.size), float(costs.weights(layer, pair))

    def speedup(judge, model):
        ratio = judge.source_bytes / model.nbytes
        return Speedup(ratio, 0.99 * ratio, 1.01 * ratio, judge.context.batch_size)

    monkeypatch.setattr("lrx.precision.speed.int8_gain", lambda *_: 2.0)
    monkeypatch.setattr("lrx.lowrank.speed.Stopwatch._race", race)
    monkeypatch.setattr("lrx.rewriting.verify.Judge.speedup", speedup)
