import numpy as np
import pytest
import torch
from torch.nn import functional as F

from lrx.metrics.label_offset import offset_counts
from lrx.metrics.pixels import add_pixel_scores
from lrx.metrics.sums import RunningSums


def test_pixel_scores_match_pytorch_with_ties_and_unlabelled_pixels():
    rng = np.random.default_rng(0)
    logits = rng.integers(3, size=(4, 9, 11)).astype(np.float32) * 50
    mask = rng.integers(-1, 4, size=(9, 11))
    sums = RunningSums()
    add_pixel_scores(sums, logits, mask)
    predicted = logits.argmax(axis=0)[mask >= 0]
    nll = F.cross_entropy(torch.tensor(logits[None]), torch.tensor(mask[None]), ignore_index=-1)
    assert sums.mean("nll") == pytest.approx(nll.item())
    assert sums.mean("top1") == pytest.approx(100 * np.mean(predicted == mask[mask >= 0]))
    np.testing.assert_array_equal(sums.by_class["offsets"], offset_counts(predicted, mask[mask >= 0], 4))
