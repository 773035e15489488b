"""How badly a model's outputs fit its training table, for each kind of evidence that the table offers.

Every loss is scaled so that 1 is the loss of a model that has learnt nothing.
"""

import numpy as np
from scipy.special import logsumexp

from lrx.core.tensors import Array

_INVERSE_TEMPERATURES = np.geomspace(1 / 256, 8, 23)
_SURE_ENOUGH = 0.03  # an NLL. Far below it, being surer of a row that is already right is no evidence.


def absolute_errors(predicted: Array, targets: Array) -> Array:
    return np.asarray(np.abs(predicted - targets) / np.abs(targets - targets.mean()).mean())


def rescaled(outputs: Array, targets: Array) -> Array:
    """The best prediction that any scaling of the target could make of `outputs`: a least-squares line."""
    centred = outputs - outputs.mean()
    slope = max(centred @ targets, 0) / max(centred @ centred, np.finfo(float).tiny)
    return np.asarray(targets.mean() + slope * centred)


def class_losses(outputs: Array, labels: Array) -> Array:
    """The root of each row's NLL, so that a few bad rows do not drown the rest.

    It is taken at the best temperature. Otherwise larger inputs would win by making a timid model bolder.
    """
    logits = _logits(outputs)
    chosen = logits[np.arange(len(labels)), labels]
    losses = [logsumexp(scale * logits, axis=1) - scale * chosen for scale in _INVERSE_TEMPERATURES]
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return np.asarray(
        np.sqrt(_SURE_ENOUGH + min(losses, key=np.mean)) / (shares @ np.sqrt(_SURE_ENOUGH - np.log(shares)))
    )


def statistics_gap(activations: Array, mean: Array, variance: Array) -> Array:
    """How far what reaches a BatchNorm is from what reached it in training, as a single loss."""
    expected = np.sqrt(variance + 1e-5)
    found = np.sqrt(activations.var(axis=0) + 1e-5)
    gaps = np.abs(activations.mean(axis=0) - mean) / expected + np.abs(np.log(found / expected))
    return np.array([2 * gaps.mean()])  # half a standard deviation is no fit at all


def _logits(outputs: Array) -> Array:
    """[N, classes], from logits or probabilities of every class, or of the second of two."""
    fractions = outputs.min() >= 0 and outputs.max() <= 1
    if outputs.shape[1] == 1:
        outputs = np.hstack([1 - outputs if fractions else np.zeros_like(outputs), outputs])
    return np.log(np.maximum(outputs, 1e-12)) if fractions else outputs
