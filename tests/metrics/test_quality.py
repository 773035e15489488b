import numpy as np
import pytest
from scipy import integrate, stats
from sklearn import metrics

from lrx.metrics.quality import class_quality, ood_score, regression_quality


def test_class_scores_on_a_case_small_enough_to_work_out():
    probs = np.array([[0.9, 0.05, 0.05], [0.1, 0.7, 0.2], [0.45, 0.3, 0.25], [0.5, 0.25, 0.25]])
    labels = np.array([0, 2, 0, -1])
    found = class_quality("", [(np.log(probs[:2]), labels[:2]), (np.log(probs[2:]), labels[2:])], top5=False)
    assert found.brier == pytest.approx(metrics.brier_score_loss(labels[:3], probs[:3], labels=[0, 1, 2]))
    assert found.ece == pytest.approx((0.1 + 0.7 + 0.55) / 3)
    assert found.aurc == pytest.approx((0 + 1 / 2 + 1 / 3) / 3)
    assert found.crps == pytest.approx((0.0125 + 0.65 + 0.365) / 3)


def test_regression_scores_match_their_definitions():
    found = regression_quality("", np.array([[1.0]]), np.array([[2.0]]), np.array([[3.5]]))
    cdf = stats.norm(1, 2).cdf
    crps = integrate.quad(lambda t: cdf(t) ** 2, -30, 3.5)[0] + integrate.quad(lambda t: (1 - cdf(t)) ** 2, 3.5, 30)[0]
    assert (found.crps, found.pll) == pytest.approx((crps, stats.norm(1, 2).logpdf(3.5)))
    assert found.coverage == {50: 0, 90: 100, 95: 100}


def test_fpr95_is_the_share_of_odd_inputs_below_the_ordinary_95th_percentile():
    found = ood_score("", np.arange(100.0), np.array([10.5, 93.5, 94.5, 200]))
    assert (found.fpr95, found.auroc) == pytest.approx((0.5, (11 + 94 + 95 + 100) / 400))
