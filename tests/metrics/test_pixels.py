import numpy as np
import pytest
import torch
from torch.nn import functional as F

from lrx.core.errors import LrxError
from lrx.metrics.coarse_logits import enlarged_bands, thinned_masks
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


@pytest.mark.parametrize(("coarse", "fine"), [((3, 5), (12, 20)), ((4, 3), (13, 10)), ((2, 3, 2), (4, 6, 4))])
def test_coarse_logits_and_masks_are_resized_as_pytorch_does_it(monkeypatch, coarse, fine):
    monkeypatch.setattr("lrx.metrics.coarse_logits._BAND_VALUES", 200)
    rng = np.random.default_rng(0)
    logits = rng.standard_normal((4, *coarse), np.float32)
    mask = rng.integers(4, size=fine)
    bands, masks = zip(*enlarged_bands(logits, mask), strict=True)
    expected = F.interpolate(torch.tensor(logits[None]), fine, mode="bilinear" if len(fine) == 2 else "trilinear")
    np.testing.assert_allclose(np.concatenate(bands, axis=1), expected[0], atol=1e-6)
    np.testing.assert_array_equal(np.concatenate(masks), mask)
    nearest = F.interpolate(torch.tensor(mask[None, None]).float(), coarse, mode="nearest-exact")
    np.testing.assert_array_equal(thinned_masks(mask[None], coarse), nearest[0])


def test_an_output_that_may_be_a_crop_is_not_stretched():
    with pytest.raises(LrxError, match="masks have 12×12 pixels, but the model's output has 8×8"):
        next(enlarged_bands(np.zeros((2, 8, 8)), np.zeros((12, 12), int)))
