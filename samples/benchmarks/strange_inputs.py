"""Images for the uncertainty benchmarks, as uint8 [N, size, size, 3]."""

import numpy as np
from PIL import Image, ImageOps
from sklearn.datasets import load_digits

TUNED_ON = 100  # the first digits, on which novelty was developed


def digits(count, size, seed):
    images = np.random.default_rng(seed).permutation(load_digits().images[TUNED_ON:])[:count]
    return np.stack([_fitted(Image.fromarray((each * 255 / 16).astype(np.uint8)), size) for each in images])


def noise(count, size, seed):
    return np.random.default_rng(seed).integers(256, size=(count, size, size, 3), dtype=np.uint8)


def flat_colours(count, size, seed):
    return np.broadcast_to(noise(count, 1, seed), (count, size, size, 3))


def photographs(folder, size):
    files = sorted(file for file in folder.rglob("*") if file.suffix.lower() in (".jpg", ".jpeg", ".png"))
    return np.stack([_fitted(Image.open(file), size) for file in files])


def _fitted(image, size):
    return np.asarray(ImageOps.fit(image.convert("RGB"), (size, size), Image.Resampling.BILINEAR))
