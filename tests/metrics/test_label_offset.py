"""Labels that are off by one, yet all in range, are refused wherever they would be used."""

import numpy as np
import pytest

import lrx
from lrx.metrics.label_offset import offset_counts, refuse_offset_labels

JOBS = {
    "check": lambda digits, data: lrx.check(digits.model, data),
    "sweep": lambda digits, data: lrx.sweep(digits.model, data, ranks=[4]),
    "sample": lambda digits, data: lrx.sample(digits.model, data, stats=digits.stats, passes=2),
    "holdout": lambda digits, data: lrx.bundle(digits.model, "b.onnx", stats=digits.stats, passes=2, holdout=data),
}


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_labels_from_1_without_the_top_class(digits, job):
    rows = np.flatnonzero(digits.y < 9)[:60]
    with pytest.raises(lrx.LrxError, match=r"count from 1.*Subtract 1"):
        job(digits, (digits.x[rows], digits.y[rows] + 1))


def test_labels_that_lack_the_models_first_class(digits):
    rows = digits.y > 0
    assert lrx.check(digits.model, (digits.x[rows], digits.y[rows])).top1 > 80
    with pytest.raises(lrx.LrxError, match=r"extra first class.*Add 1"):
        lrx.check(digits.model, (digits.x[rows], digits.y[rows] - 1))


@pytest.mark.parametrize("classes", [2, 3, 10, 1000])
def test_a_model_that_only_guesses_is_not_blamed_on_the_labels(classes):
    rng = np.random.default_rng(classes)
    for size in rng.integers(1, 200, 300):
        labels = rng.integers(1, classes, size)
        for predicted in (rng.integers(classes, size=size), np.full(size, labels[0] - 1)):
            assert refuse_offset_labels(offset_counts(predicted, labels, classes)) is None
