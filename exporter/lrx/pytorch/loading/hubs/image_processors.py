"""Finding the preprocessing record that reproduces an image processor, by running the processor on probe images.

A processor's settings do not say what it does: each class reads them in its own way. So the scaling is measured on
flat images, the size before the crop on gradients, and the record must then reproduce the processor on noise.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product

import numpy as np
from PIL import Image

from lrx.core.preprocessing import INTERPOLATIONS, Preprocessing
from lrx.core.tensors import Array
from lrx.data.preprocessing.resizing import Size, resized

Processor = Callable[[Image.Image], Array]  # gives [C, H, W]

# In grey levels. torchvision and Pillow round differently when they resize, and transformers uses either.
_MAX_DIFFERENCE = 4
_MAX_MEAN_DIFFERENCE = 0.5


class Unsupported(Exception):
    """No record reproduces the processor. The message continues a sentence that starts with its name."""


def matching_record(processor: Processor, channels: int, *, whole_images: bool = False) -> Preprocessing:
    """The record that gives what `processor` gives. A model that takes `whole_images` lets their sizes differ."""
    if channels not in (1, 3):
        raise Unsupported(f"takes {channels} channels, and lrx can only check a processor on grey or RGB images")
    black = processor(_image(np.zeros((48, 64, channels))))
    white = processor(_image(np.full((64, 48, channels), 255)))
    keeps_proportions = black.shape != white.shape
    if keeps_proportions and not whole_images:
        raise Unsupported("gives images whose size depends on their proportions")
    if black.ndim != 3 or len(black) != channels:
        raise Unsupported(f"gives an array of shape {list(black.shape)} for an image of {channels} channels")
    zero = black[:, :1, :1].astype(np.float64)
    step = (white[:, :1, :1] - zero) / 255
    if (step <= 0).any() or np.ptp(black, axis=(1, 2)).any():
        raise Unsupported("pads images, or scales them by their own contents")

    def levels(image: Image.Image) -> Array:
        """The processor's output with its scaling undone: [H, W, C] from 0 to 255."""
        output = processor(image)
        if output.shape != black.shape and not keeps_proportions:
            raise Unsupported("gives images whose size depends on their own")
        return np.moveaxis((output - zero) / step, 0, 2)

    size = None if keeps_proportions else (black.shape[1], black.shape[2])
    sides = _size_before_crop(levels, size, channels) if size else _bounds(levels, channels)
    candidates = list(_candidates(_crop_rules(sides, size) if size else [Preprocessing(bounds=sides)]))
    for probe in _probes(min(sides), channels):
        expected = levels(probe)
        candidates = [record for record in candidates if _reproduces(record, probe, size, expected)]
    if not candidates:
        raise Unsupported("changes images by more than a resize, a centre crop and a scaling of each channel")
    return _with_scaling(candidates[0], zero.ravel(), step.ravel())


def _image(pixels: Array) -> Image.Image:
    return Image.fromarray((pixels[:, :, 0] if pixels.shape[2] == 1 else pixels).astype(np.uint8))


def _size_before_crop(levels: Processor, size: Size, channels: int) -> Size:
    """What a square image is resized to, within a pixel. A gradient over 256 pixels gets flatter as it grows."""
    if min(size) < 4:
        raise Unsupported(f"gives images of only {size[0]}×{size[1]} pixels")
    gradient = np.broadcast_to(np.arange(256)[:, None, None], (256, 256, channels))
    down = levels(_image(gradient))[:, size[1] // 2, 0]
    across = levels(_image(gradient.swapaxes(0, 1)))[size[0] // 2, :, 0]
    slopes = [np.polyfit(np.arange(len(line) - 2), line[1:-1], 1)[0] for line in (down, across)]
    if any(slope * side < 32 for slope, side in zip(slopes, size, strict=True)):
        raise Unsupported("flips images, or keeps less than an eighth of a side")
    return round(256 / slopes[0]), round(256 / slopes[1])


def _bounds(levels: Processor, channels: int) -> Size:
    """The short side that a square image gets, and the long side that a very long one gets."""
    square, strip = (levels(_image(np.zeros((32, width, channels)))) for width in (32, 1024))
    return square.shape[0], strip.shape[1]


def _crop_rules(estimate: Size, size: Size) -> list[Preprocessing]:
    """Every rule that resizes a square image to about `estimate`, the plainest first."""
    heights = [height for height in (estimate[0], estimate[0] - 1, estimate[0] + 1) if height >= size[0]]
    widths = [width for width in (estimate[1], estimate[1] - 1, estimate[1] + 1) if width >= size[1]]
    sides = [side for side in heights if side in widths]
    # For an oblong crop, `resize` names the short side of an oblong area, and not the image's.
    rules = [Preprocessing(resize=side) if size[0] == size[1] else Preprocessing(cover=(side, side)) for side in sides]
    return rules + [Preprocessing(stretch=stretch) for stretch in product(heights, widths)]


def _candidates(rules: list[Preprocessing]) -> Iterator[Preprocessing]:
    for rule, interpolation, order in product(rules, INTERPOLATIONS, (None, "bgr")):
        for rounding in (None,) if rule.bounds else ("down", None):
            yield replace(rule, interpolation=interpolation, crop_rounding=rounding, channel_order=order)


def _probes(side: int, channels: int) -> Iterator[Image.Image]:
    """Noise, which shows any shift or other filter: small, large and very long, then with each kind of margin."""
    sizes = [(47, 62), (2 * side + 5, side + side // 2), (23, 149)]
    sizes += [(side, side + extra) for extra in range(4)]
    rng = np.random.default_rng(0)
    for size in sizes:
        yield _image(rng.integers(64, 192, size=(*size, channels)))  # the libraries clip overshoot at different steps


def _reproduces(record: Preprocessing, probe: Image.Image, size: Size | None, expected: Array) -> bool:
    pixels = np.atleast_3d(np.asarray(resized(probe, size, record, "the probe image")))
    if pixels.shape != expected.shape:
        return False
    difference = np.abs((pixels[:, :, ::-1] if record.channel_order == "bgr" else pixels) - expected)
    return bool(difference.max() <= _MAX_DIFFERENCE and difference.mean() <= _MAX_MEAN_DIFFERENCE)


def _with_scaling(record: Preprocessing, zero: Array, step: Array) -> Preprocessing:
    """The processor computes zero + pixel × step, and lrx (pixel / 255 − mean) / std."""
    mean = _rounded(-zero / (255 * step))
    std = _rounded(1 / (255 * step))
    if not any(mean) and set(std) == {1}:
        return replace(record, normalize="unit")
    if not any(mean) and set(_rounded(step)) == {1}:
        return replace(record, normalize="none")
    return replace(record, mean=mean, std=std)


def _rounded(values: Array) -> tuple[float, ...]:
    """To the six digits that the processor's float32 leaves exact."""
    return tuple(float(f"{value:.6g}") for value in values)
