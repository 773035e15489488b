"""Inputs whose batch is not first or is absent, and models that mix the rows of a batch."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from lrx.api.export import export
from lrx.core.errors import LrxError
from tests.pytorch.nets import Lambda, assert_matches, run


class Streaming(nn.Module):
    def __init__(self, layers):
        super().__init__()
        self.lstm = nn.LSTM(3, 4, layers, batch_first=True)

    def forward(self, x, h, c):
        y, (h, c) = self.lstm(x, (h, c))
        return y, h, c


class Scaled(nn.Linear):
    def forward(self, rate, x, gains):
        return super().forward(x * gains / rate)


def assert_all_match(path, model, **feeds):
    expected = model(**feeds)
    for ours, theirs in zip(run(path, **feeds), expected if isinstance(expected, tuple) else [expected], strict=True):
        np.testing.assert_allclose(ours, theirs.detach(), atol=1e-5)


@pytest.mark.parametrize(
    ("layers", "rows", "fixed"), [(1, 1, None), (2, 2, None), (3, 3, None), (9, 12, None), (2, 1, 1)]
)
def test_a_recurrent_state_keeps_its_batch_on_the_second_axis(layers, rows, fixed):
    def inputs(rows, steps):
        return {"x": torch.randn(rows, steps, 3), "h": torch.randn(layers, rows, 4), "c": torch.randn(layers, rows, 4)}

    model = Streaming(layers)
    example = inputs(rows, 6)
    result = export(model, example=example | {"output_1": model(**example)[1]}, fixed_batch=fixed)
    assert result.inputs[1] == f"h float32 [{layers}, {fixed or '?'}, 4]"
    assert result.outputs[1] == f"output_1 float32 [{layers}, {fixed or '?'}, 4]"
    assert_all_match(result.output, model, **inputs(fixed or 5, 11))


@pytest.mark.parametrize("rows", [2, 3])
def test_inputs_that_all_rows_share_stay_inputs(rows):
    model = Scaled(3, 2)
    np.savez("inputs.npz", rate=16000, x=torch.randn(rows, 3), gains=torch.rand(3))
    result = export(model, example="inputs.npz")
    assert result.inputs == ("rate int64 []", "x float32 [?, 3]", "gains float32 [3]")
    assert_all_match(result.output, model, rate=torch.tensor(2), x=torch.randn(5, 3), gains=torch.rand(3))


def test_inputs_of_different_lengths_are_refused():
    with pytest.raises(LrxError, match=r"differ in length.*'gains' has the shape \[4, 3\]"):
        export(Scaled(3, 2), example={"rate": 1.0, "x": torch.randn(5, 3), "gains": torch.randn(4, 3)})


@pytest.mark.parametrize("fixed", [None, 4])
def test_a_batchnorm_without_running_statistics_is_refused(fixed):
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4, track_running_stats=False))
    with pytest.raises(LrxError, match=r"BatchNorm '1'.*track_running_stats=True"):
        export(model, fixed_batch=fixed)
    with pytest.raises(LrxError, match="track_running_stats=True"):
        export(nn.Sequential(nn.Embedding(5, 3), model), example=torch.tensor([2]), fixed_batch=fixed)


@pytest.mark.parametrize(
    "mixing",
    [
        lambda net, x: F.batch_norm(x, None, None, training=True),
        lambda net, x: net.attention(x, x, x)[0],
        lambda net, x: x - x.mean(0),
    ],
)
def test_other_mixing_of_rows_needs_a_fixed_batch(mixing):
    model = Lambda(mixing, attention=nn.MultiheadAttention(4, 2))
    with pytest.raises(LrxError, match=r"changes with the rest of the batch.*--fixed-batch"):
        export(model, input_shape=(2, 4))
    assert_matches(export(model, input_shape=(2, 4), fixed_batch=3).output, model, 3, 2, 4)


def test_similarities_between_the_rows_are_not_taken_for_mixing():
    model = Lambda(lambda net, x: net.fc(x) @ x.T, fc=nn.Linear(3, 3))
    assert_matches(export(model, input_shape=(3,)).output, model, 5, 3)
