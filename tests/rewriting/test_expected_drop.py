"""The expected drop, against labels drawn from a calibrated model's own probabilities."""

import numpy as np
import pytest
from scipy.special import softmax

from lrx.rewriting.expected_drop import drop_from_divergence, expected_drop


def simulated(rng, inputs, noise):
    """Ten classes' logits with the best first, their changes, and the points of top-1 that are really lost."""
    logits = -np.sort(-4 * rng.standard_normal((inputs, 10)))
    changes = noise * rng.standard_normal(logits.shape)
    labels = (softmax(logits, axis=1).cumsum(axis=1) < rng.random((inputs, 1))).sum(axis=1)
    return logits, changes, 100 * (np.mean(labels == 0) - np.mean((logits + changes).argmax(axis=1) == labels))


@pytest.mark.parametrize("noise", [0.5, 1.0])
def test_it_tracks_the_true_drop_with_less_noise_than_counting(noise):
    rng = np.random.default_rng(0)
    truth = simulated(rng, 300_000, noise)[2]
    samples = [simulated(rng, 200, noise) for _ in range(60)]
    drops = [expected_drop(logits, changes, np.zeros(200, bool)) for logits, changes, _ in samples]
    values = [drop.value for drop in drops]
    assert np.mean(values) == pytest.approx(truth, rel=0.2)
    assert np.std(values) < 0.5 * np.std([counted for _, _, counted in samples])
    assert np.mean([drop.low <= truth <= drop.high for drop in drops]) >= 0.85


def test_a_change_that_moves_all_logits_alike_loses_nothing():
    logits = simulated(np.random.default_rng(0), 100, 0)[0]
    drop = expected_drop(logits, np.full_like(logits, 3), np.zeros(100, bool))
    assert drop.value == 0 < drop.high < 1


def test_an_answer_outside_the_likely_classes_loses_the_sources_whole_probability():
    logits = simulated(np.random.default_rng(0), 100, 0)[0]
    drop = expected_drop(logits, np.zeros_like(logits), np.ones(100, bool))
    assert drop.value == pytest.approx(100 * softmax(logits, axis=1)[:, 0].mean())


def test_a_model_with_flat_probabilities_does_not_lose_for_free():
    logits, changes, truth = simulated(np.random.default_rng(0), 20_000, 1.0)
    timid = expected_drop(logits / 100, changes / 100, np.zeros(len(logits), bool))
    assert timid.value == pytest.approx(truth, rel=0.3)


def test_the_divergence_tracks_the_true_drop_with_still_less_noise():
    rng = np.random.default_rng(0)
    truth = simulated(rng, 300_000, 0.4)[2]
    samples = [(*simulated(rng, 100, 0.4)[:2], np.zeros(100, bool)) for _ in range(40)]
    values = [drop_from_divergence(*each).value for each in samples]
    assert np.mean(values) == pytest.approx(truth, rel=0.2)
    assert np.std(values) < 0.7 * np.std([expected_drop(*each).value for each in samples])
