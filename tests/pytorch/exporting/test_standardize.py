"""--standardize stores the scaling that the model was trained with."""

import json

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from lrx.api.export import export
from lrx.core.errors import LrxError
from lrx.pytorch.exporting.standardize.column_search import scaled_columns

RNG = np.random.default_rng(0)
ROWS = 400
X = np.column_stack(
    [RNG.normal(50, 10, ROWS), RNG.normal(3, 2, ROWS), RNG.integers(2, size=ROWS), RNG.gamma(2, 4, ROWS)]
)


def standardised(values):
    return (values - values.mean(0)) / values.std(0)


SIGNAL = standardised(X) @ [1, -0.8, 0.7, 0.6] + RNG.normal(0, 0.2, ROWS)
Y = 40 + 8 * SIGNAL
CLASSES = np.digitize(SIGNAL, [-0.7, 0.7])


def fitted(inputs, targets):
    """The least-squares line, as a module."""
    solution = torch.tensor(np.linalg.lstsq(np.column_stack([inputs, np.ones(ROWS)]), targets)[0])
    model = nn.Linear(4, 1)
    model.load_state_dict({"weight": solution[None, :4], "bias": solution[4:]})
    return model


def classifier(inputs, labels, outputs):
    model = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, outputs))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(100):
        optimizer.zero_grad()
        logits = model(torch.tensor(inputs).float())
        F.cross_entropy(F.pad(logits, (int(outputs == 1), 0)), torch.tensor(labels)).backward()
        optimizer.step()
    return model


def stored(model, labels, **options):
    np.savetxt("train.csv", np.column_stack([X, labels]), delimiter=",", header="a,b,c,d,y", comments="")
    path = export(model, "model.onnx", standardize="train.csv", target="y", **options).output
    return json.loads({entry.key: entry.value for entry in onnx.load(path).metadata_props}["lrx.preprocessing"])


@pytest.mark.parametrize("scaled_target", [True, False])
@pytest.mark.parametrize("scaled", [(1, 1, 1, 1), (0, 0, 0, 0), (1, 1, 0, 1), (0, 1, 1, 0), (1, 0, 0, 0)])
def test_a_regression_model_gets_the_scaling_that_it_was_fitted_with(scaled, scaled_target):
    inputs = np.where(scaled, standardised(X), X)
    found = stored(fitted(inputs, standardised(Y) if scaled_target else Y), Y)
    np.testing.assert_allclose((X - found["mean"]) / found["std"], inputs, atol=1e-9)
    expected = (Y.mean(), Y.std()) if scaled_target else (0, 1)
    assert (found["target_mean"], found["target_std"]) == pytest.approx(expected)


@pytest.mark.parametrize("scaled", [(1, 1, 1, 1), (0, 0, 0, 0), (1, 1, 0, 1), (0, 1, 1, 1)])
@pytest.mark.parametrize("evidence", ["classes", "one logit", "batchnorm"])
def test_a_classifier_gets_the_scaling_that_it_was_trained_with(scaled, evidence):
    inputs = np.where(scaled, standardised(X), X)
    labels = CLASSES // 2 if evidence == "one logit" else CLASSES
    model = classifier(inputs, labels, 1 if evidence == "one logit" else 3)
    found = stored(model, labels + 10 * (evidence == "batchnorm"))  # labels that say nothing without a class list
    np.testing.assert_allclose((X - found["mean"]) / found["std"], inputs, atol=1e-9)
    assert "target_mean" not in found


@pytest.mark.parametrize(
    ("inputs", "targets", "labels", "complaint"),
    [
        ((X - X.min(0)) / np.ptp(X, axis=0), Y, Y, "scaled by their range.*--mean"),
        (standardised(X), Y / 100, Y, "target.*--target-mean"),
        (standardised(X), standardised(Y), np.exp(Y / 16), "logarithm of the target"),
        (standardised(X), standardised(Y), Y[::-1], "Check that this is its training table"),
    ],
)
def test_another_scaling_is_refused(inputs, targets, labels, complaint):
    with pytest.raises(LrxError, match=complaint):
        stored(fitted(inputs, targets), labels)


def test_a_scaling_that_the_user_gives_is_kept_and_the_rest_is_tested():
    found = stored(fitted(X / 7, Y), Y, mean=[0], std=[7], fixed_batch=7)
    assert (found["std"], found["target_std"]) == ([7], 1)
    found = stored(fitted(X, Y / 100), Y, target_mean=0, target_std=100)
    assert (found["std"], found["target_std"]) == ([1, 1, 1, 1], 100)


def test_a_mix_that_no_single_change_leads_to_is_found():
    raw = np.random.default_rng(1).normal(5, 2, (50, 6))
    true = np.array([True, False, True, False, False, True])

    def loss(inputs):
        """Near the usual rules, the slope leads to another mix, which fits hardly better than they do."""
        choice = inputs[0] != raw[0]
        wrong = np.count_nonzero(choice != true)
        if wrong <= 2:
            return np.full(50, 0.1 + 0.1 * wrong)
        return 0.7 + (np.resize([0.3, -0.31], 50) if not choice[0] and choice[1:].all() else np.zeros(50))

    finding = scaled_columns(raw, standardised(raw), [loss])
    assert finding.scaled.tolist() == true.tolist()


def test_two_scalings_that_answer_differently_and_fit_alike_are_not_settled():
    raw = np.random.default_rng(1).normal(5, 2, (50, 2))

    def loss(inputs):
        first_is_raw = inputs[0, 0] == raw[0, 0]
        second_is_raw = inputs[0, 1] == raw[0, 1]
        return 0.6 + second_is_raw + first_is_raw * np.resize([0.3, -0.31], 50)

    assert scaled_columns(raw, standardised(raw), [loss]).doubtful == (0,)
