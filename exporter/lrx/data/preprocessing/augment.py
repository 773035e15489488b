"""The random crops and flips of training, for recording batch statistics."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tensors import Array
from lrx.data.batch import Batch
from lrx.data.preprocessing.input_adapter import InputAdapter

AUGMENTATIONS = ("crop", "flip")


def augmenter(
    names: Sequence[str], picture: InputAdapter | None, title: str
) -> Callable[[Batch, np.random.Generator], Batch]:
    """A function that changes each image of a batch at random. Masks would no longer line up, so it drops them."""
    if unknown := [name for name in names if name not in AUGMENTATIONS]:
        raise LrxError(f"--augment {unknown[0]}: expected crop, flip or crop,flip.")
    if not names:
        return lambda batch, _: batch
    if picture is None:
        raise LrxError(f"{title}: --augment works on a model whose one input is an image. Leave it out.")
    black = picture.black() if "crop" in names else None

    def change(batch: Batch, rng: np.random.Generator) -> Batch:
        images = batch.inputs[picture.spec.name].copy()
        for image in np.moveaxis(images, -1, 1) if picture.channels_last else images:
            if black is not None:
                image[:] = _shifted(image, black, rng)
            if "flip" in names and rng.random() < 0.5:
                image[:] = image[:, :, ::-1]
        labels = batch.labels if batch.labels is None or batch.labels.ndim < 3 else None
        return replace(batch, inputs={picture.spec.name: images}, labels=labels)

    return change


def _shifted(image: Array, black: Array, rng: np.random.Generator) -> Array:
    """A random [C, H, W] window of the image, padded by an eighth of each side."""
    channels, height, width = image.shape
    above = height // 8
    beside = width // 8
    padded = np.empty((channels, height + 2 * above, width + 2 * beside), image.dtype)
    padded[:] = black.reshape(-1, 1, 1)
    padded[:, above : above + height, beside : beside + width] = image
    top = rng.integers(2 * above + 1)
    left = rng.integers(2 * beside + 1)
    return padded[:, top : top + height, left : left + width]
