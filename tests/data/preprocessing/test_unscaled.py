"""Float arrays are fed unchanged, so those that plainly lack the stored scaling are refused."""

import numpy as np
import pytest
import torch

from lrx.core.errors import LrxError
from lrx.core.preprocessing import Preprocessing
from lrx.data.sources import open_data
from tests.data.opening import everything, noise, opened, spec

PIXELS = noise(6, 3, 8, 8).astype(np.float32)
IMAGENET = {"normalize": "imagenet"}
HALVES = {"mean": (0.5,), "std": (0.5,)}
CAFFE = {"normalize": "none", "mean": (104.0, 117.0, 123.0), "std": (1.0,)}
FORMS = {
    "array": lambda x: x,
    "data set": lambda x: torch.utils.data.TensorDataset(torch.from_numpy(x)),
    "batches": lambda x: [x[:4], x[4:]],
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize(
    ("x", "scaling"),
    [
        (PIXELS, IMAGENET),
        (PIXELS.transpose(0, 2, 3, 1) * 0.77, IMAGENET),
        (PIXELS // 16, {"normalize": "unit"}),
        (PIXELS, CAFFE),
        (PIXELS / 255, IMAGENET),
        ((PIXELS / 255).astype(np.float16), HALVES),
    ],
)
def test_unscaled_pixels_are_refused(form, x, scaling):
    with pytest.raises(LrxError, match=r"unscaled pixels.*--normalize none"):
        opened(form(x), (3, 8, 8), **scaling)


@pytest.mark.parametrize(
    ("x", "scaling"),
    [
        (PIXELS, {"normalize": "none"}),
        (PIXELS / 255, {"normalize": "unit"}),
        ((PIXELS / 255 - 0.45) / 0.225, IMAGENET),
        (((PIXELS // 2 + 128) / 255 - 0.5) / 0.5, HALVES),  # bright images, which stay above 0
        (PIXELS // 2, CAFFE),
        (np.random.default_rng(0).random(PIXELS.shape, np.float32), IMAGENET),
        (np.zeros_like(PIXELS), IMAGENET),
    ],
)
def test_other_floats_are_fed_unchanged(x, scaling):
    np.testing.assert_array_equal(everything(opened(x, (3, 8, 8), **scaling))[0], x)


def test_out_of_distribution_data_may_be_unscaled():
    data = open_data(PIXELS, [spec(3, 8, 8)], Preprocessing(**IMAGENET), labels=None, ood=True)
    np.testing.assert_array_equal(everything(data)[0], PIXELS)


COLUMNS = {
    "large": lambda rng: rng.normal([300, 5, -40], [80, 1, 9], (500, 3)),
    "small": lambda rng: rng.random((500, 3)) / 10,
    "centred": lambda rng: rng.normal(0, 100, (500, 3)),
    "skewed": lambda rng: 30 * rng.lognormal(0, 1, (500, 3)),
    "flags": lambda rng: np.c_[rng.random((500, 2)) < 0.05, rng.normal(50, 10, 500)],
}


@pytest.mark.parametrize("make", COLUMNS.values(), ids=COLUMNS)
def test_raw_columns_are_refused_and_standardised_ones_are_not(make):
    raw = np.sort(make(np.random.default_rng(0)), axis=0)[::-1].astype(np.float32)
    scaling = {"mean": tuple(raw.mean(axis=0)), "std": tuple(raw.std(axis=0))}
    with pytest.raises(LrxError, match="unscaled columns"):
        opened(raw, (3,), **scaling)
    scaled = (raw - raw.mean(axis=0)) / raw.std(axis=0)
    for x in (scaled, scaled[250:251], scaled[::50]):
        np.testing.assert_array_equal(everything(opened(x, (3,), **scaling))[0], x)
