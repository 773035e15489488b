"""What only a real GPU can show: graph capture, the placement of nodes, and PyTorch on the same card."""

import numpy as np
import pytest
import torch

import lrx
from lrx.runtime.devices import Device
from lrx.runtime.session import Session
from tests.graphs import model, normal

pytestmark = pytest.mark.gpu
CUDA = Device("cuda")

BRANCH = """total = ReduceSum<keepdims = 0>(x) zero = Constant<value = float {0}>() up = Greater(total, zero)
y = If(up) <then_branch = a () => (float[N, 2, 2] p) { p = Relu(x) },
            else_branch = b () => (float[N, 2, 2] q) { q = Neg(x) }>"""
ON_THE_HOST = "r = Relu(x) d = Det(r) y = Neg(d)"
SIZED_BY_THE_DATA = """zero = Constant<value = float {0}>() up = Greater(x, zero) found = NonZero(up)
size = Size(found) y = Cast<to = 1>(size)"""


@pytest.mark.parametrize("body", [BRANCH, ON_THE_HOST, SIZED_BY_THE_DATA], ids=["branch", "host", "sized"])
def test_graphs_that_cannot_be_replayed_still_follow_their_inputs(body):
    source = model(f"g (float[N, 2, 2] x) => (y) {{ {body} }}")
    session = Session(source, CUDA, capture=True)
    reference = Session(source)
    for seed in range(8):
        feeds = {"x": normal(3, 2, 2, seed=seed)}
        np.testing.assert_allclose(session.run(feeds)["y"], reference.run(feeds)["y"], atol=1e-5)


def test_nodes_left_on_the_cpu_are_reported(caplog):
    with caplog.at_level("INFO", "lrx"):
        Session(model(f"g (float[N, 2, 2] x) => (y) {{ {ON_THE_HOST} }}"), CUDA, announce=True)
    assert "1 Det" in caplog.text


@pytest.mark.parametrize("place", ["pinned", "cuda"])
def test_a_loader_may_use_the_card_while_lrx_does(digits, place):
    x, y = (torch.from_numpy(each).to("cuda" if place == "cuda" else "cpu") for each in (digits.x, digits.y))
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x, y), 4, pin_memory=place == "pinned")
    expected = lrx.check(digits.model, digits.test, device="cpu").nll
    for _ in range(5):
        assert lrx.check(digits.model, loader, device="cuda", batch_size=16).nll == pytest.approx(expected, abs=1e-5)
