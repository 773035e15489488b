"""Tasks without labels, compared with NumPy and scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.metrics.pairwise import paired_cosine_distances
from sklearn.neighbors import NearestNeighbors
from typer.testing import CliRunner

import lrx
from lrx.cli.main import app
from lrx.core.errors import LrxError, QualityError
from lrx.metrics.embeddings import neighbours_kept

X = np.random.default_rng(0).standard_normal((600, 16), np.float32)


class Towers(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.a = torch.nn.Linear(16, 12)
        self.b = torch.nn.Linear(16, 12, bias=False)

    def forward(self, x):
        return {"a": self.a(x), "b": self.b(x)}


@pytest.fixture(scope="module")
def towers(tmp_path_factory):
    """Two models, whose outputs a differ a little and b much more, with their outputs for X."""
    torch.manual_seed(0)
    net = Towers().requires_grad_(False)
    folder = tmp_path_factory.mktemp("towers")
    found = []
    for name in ("old.onnx", "new.onnx"):
        path = lrx.export(net, folder / name, input_shape=(16,)).output
        found += [path, {key: value.double().numpy() for key, value in net(torch.tensor(X)).items()}]
        net.a.weight += 0.01 * torch.randn(12, 16)
        net.b.weight += 0.05 * torch.randn(12, 16)
    return found


def test_cosine_neighbours_and_the_drop_of_the_worst_output(towers):
    old, theirs, new, ours = towers
    found = lrx.check(new, (X, np.arange(600)), against=old, task="embedding", max_drop=1, batch_size=64)
    nearest = [NearestNeighbors(n_neighbors=10, metric="cosine").fit(x["a"]).kneighbors()[1] for x in (ours, theirs)]
    kept = [len(set(one) & set(other)) for one, other in zip(*nearest, strict=True)]
    assert found.neighbours == pytest.approx(10 * np.mean(kept), abs=0.05)
    assert found.cosine == pytest.approx(1 - paired_cosine_distances(ours["a"], theirs["a"]).mean())
    assert found.drop == pytest.approx(100 * paired_cosine_distances(ours["b"], theirs["b"]).mean(), rel=1e-4)
    assert found.cosine > 0.99 and not found.passed


def test_copies_of_an_input_are_equally_near():
    copies = np.repeat(X[:3], 20, axis=0)
    assert neighbours_kept(copies + 1e-3 * X[:60], copies) == 100
    assert neighbours_kept(X[:11], -X[11:22]) is None


def test_raw_gives_the_error_of_each_output(towers):
    old, theirs, new, ours = towers
    errors = {name: np.linalg.norm(ours[name] - theirs[name]) / np.linalg.norm(theirs[name]) for name in ours}
    found = lrx.check(new, X, against=old, task="raw", batch_size=64)
    assert {each.name: each.relative_error for each in found.outputs} == pytest.approx(errors, rel=1e-4)
    assert found.drop == pytest.approx(100 * errors["b"], rel=1e-4)
    with pytest.raises(LrxError, match="no accuracy to measure"):
        lrx.check(new, X, task="raw")


@pytest.mark.parametrize("task", ["embedding", "raw", "classification"])
@pytest.mark.parametrize("goal", [{"rank": 1}, {"max_drop": 5}])
def test_a_wrecked_second_output_is_refused(towers, no_clock, task, goal):
    with pytest.raises(QualityError):
        lrx.rewrite(towers[0], layers=["b"], calib=X, task=task, **goal)


def test_the_report_and_the_json(towers):
    np.save("x.npy", X)
    words = ["check", str(towers[2]), "--against", str(towers[0]), "--data", "x.npy", "--task", "embedding"]
    assert "neighbours %" in CliRunner().invoke(app, [*words, "--report", "a.html"], catch_exceptions=False).stdout
    assert '"name": "b"' in CliRunner().invoke(app, [*words, "--json"], catch_exceptions=False).stdout


def test_an_output_is_put_first_by_its_name():
    assert lrx.export(Towers(), input_shape=(16,), output_name="b").outputs[0].startswith("b ")
    with pytest.raises(LrxError, match="outputs are a, b"):
        lrx.export(Towers(), "other.onnx", input_shape=(16,), output_name="c")
