import numpy as np
import pytest

import lrx
from lrx.metrics.conformal import class_coverage, conformal_quantile, true_probabilities


@pytest.mark.parametrize(("coverage", "needed"), [(0.5, 1), (0.9, 9), (0.95, 19), (0.97, 33), (0.99, 99)])
def test_the_fewest_inputs_that_a_coverage_needs_give_their_highest_score(coverage, needed):
    assert conformal_quantile(np.arange(needed), coverage) == needed - 1
    with pytest.raises(lrx.LrxError, match=f"too few.*at least {needed}\\."):
        conformal_quantile(np.arange(needed - 1), coverage)


def test_the_quantile_leaves_room_for_the_new_input():
    assert conformal_quantile(np.arange(1, 100), 0.9) == 90
    assert conformal_quantile(np.arange(1, 101), 0.9) == 91


def test_ignored_pixels_neither_set_the_quantile_nor_count_as_covered():
    probs = np.tile([[0.1, 0.2, 0.3], [0.9, 0.8, 0.7]], (3, 1, 1))
    labels = np.array([[-1, 1, -1], [-1, -1, -1], [-1, -1, 0]])
    assert true_probabilities(probs, labels, np.random.default_rng(0)).tolist() == [0.8, 0.3]
    found = class_coverage(probs > 0.5, labels)
    assert (found.achieved, found.worst_class, found.worst_class_achieved, found.size) == (50, 0, 0, 1)
