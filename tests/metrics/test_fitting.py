import numpy as np
import pytest
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, softmax
from scipy.stats import norm

from lrx.metrics.fitting import best_temperature, fit_noise, some_choices, temperature_losses
from tests.graphs import normal


def test_a_model_that_is_never_wrong_is_not_sharpened_without_end():
    labels = np.arange(100) % 3
    logits = 8 * np.eye(3)[labels][:, None]
    assert 0.7 < best_temperature(temperature_losses(logits, labels)) < 1


def test_thousands_of_classes_give_the_temperature_of_the_full_sum():
    logits = 6 * normal(300, 1, 3000) + normal(300, 3, 3000)
    labels = (logits[:, 0] / 2 + np.random.default_rng(0).gumbel(size=(300, 3000))).argmax(axis=1)

    def nll(temperature):
        return -np.log(softmax(logits / temperature, axis=2)[np.arange(300), :, labels].mean(axis=1)).mean()

    found = best_temperature(temperature_losses(logits, labels))
    assert found == pytest.approx(minimize_scalar(nll, bounds=(1, 4), options={"xatol": 1e-3}).x, rel=0.01)


def test_unlabelled_pixels_do_not_count():
    logits = normal(40, 2, 3, 30, 30)
    labels = (logits[:, 0] + np.random.default_rng(0).gumbel(size=(40, 3, 30, 30))).argmax(axis=1)
    labels[:, :10] = -1
    found = best_temperature(temperature_losses(*some_choices(2 * logits[:, :1], labels)))
    assert found == pytest.approx(2, rel=0.05)


def test_noise_and_spread_are_the_likeliest_for_each_output():
    std = np.abs(normal(3000, 3)).astype(float)
    errors = np.hypot(std * [0.5, 2, 0.9], [1, 0.3, 0.05]) * normal(3000, 3, seed=1)
    for column, found in enumerate(np.transpose(fit_noise(errors, std))):

        def nll(values, column=column):
            return -norm.logpdf(errors[:, column], scale=np.hypot(values[0], values[1] * std[:, column])).mean()

        assert found == pytest.approx(minimize(nll, [0.5, 0.5], bounds=[(1e-3, 9), (1e-3, 1)]).x, rel=0.02)


def test_the_temperature_of_known_overconfidence_is_found():
    logits = normal(20_000, 4).astype(float)
    labels = (log_softmax(logits, axis=1) + np.random.default_rng(0).gumbel(size=logits.shape)).argmax(axis=1)
    losses = temperature_losses(2.5 * logits[:, None], labels)
    assert best_temperature(losses) == pytest.approx(2.5, rel=0.05)
