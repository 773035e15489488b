"""Resizing and cropping an image, pixel for pixel as torchvision, timm and transformers do it."""

from dataclasses import replace

from PIL import Image

from lrx.core.errors import LrxError
from lrx.core.preprocessing import Preprocessing
from lrx.data.preprocessing.images import MAX_PIXELS

Size = tuple[int, int]  # height, width

CROP_FRACTION = 0.875


def rule_for(size: Size | None, record: Preprocessing) -> Preprocessing:
    """`record`, with ImageNet's usual resize for a model of this `size` where it names none."""
    side = min(size or (1,))
    rule = record if record.resizes else replace(record, resize=int(side / CROP_FRACTION))
    if rule.resize is not None and rule.resize < side:
        raise LrxError(f"--resize {rule.resize}: is smaller than the model's images. Give {side} or more.")
    return rule


def resized(image: Image.Image, size: Size | None, rule: Preprocessing, title: str) -> Image.Image:
    """Resize as `rule` says, then crop the centre to `size`, if there is one."""
    if rule.bounds:
        height, width = _within(image, *rule.bounds)
    else:
        height, width = rule.stretch or _covering(image, area_to_cover(size, rule))
    if width * height > MAX_PIXELS:
        raise LrxError(f"{title}: would be resized to {width}×{height} pixels, above the limit of {MAX_PIXELS:,}.")
    image = image.resize((width, height), Image.Resampling[interpolation(rule).upper()])
    if size is None or size == (height, width):
        return image
    if height < size[0] or width < size[1]:
        raise LrxError(
            f"{title}: would be resized to {height}×{width} pixels, less than the model's {size[0]}×{size[1]}. "
            f"Add --resize {min(size)} or more."
        )
    top = _offset(height - size[0], rule)
    left = _offset(width - size[1], rule)
    return image.crop((left, top, left + size[1], top + size[0]))


def description(size: Size | None, rule: Preprocessing) -> str:
    """What `resized` does, as the end of a sentence that starts with "Images are"."""
    if rule.stretch:
        first = f"stretched to {rule.stretch[0]}×{rule.stretch[1]}"
    elif rule.bounds:
        first = f"resized to a short side of {rule.bounds[0]}, or less if the long side would pass {rule.bounds[1]}"
    elif rule.cover:
        first = f"resized to cover {rule.cover[0]}×{rule.cover[1]}"
    else:
        first = f"resized to a short side of {rule.resize}"
    crop = f", then cropped to the central {size[0]}×{size[1]}" if size and size != rule.stretch else ""
    return f"{first} ({interpolation(rule)}){crop}"


def interpolation(rule: Preprocessing) -> str:
    return rule.interpolation or "bilinear"


def area_to_cover(size: Size | None, rule: Preprocessing) -> Size:
    """With `resize`, an oblong `size` gets the same fraction of margin along both sides."""
    if rule.cover:
        return rule.cover
    assert rule.resize is not None
    height, width = size or (1, 1)
    short = min(height, width)
    return height * rule.resize // short, width * rule.resize // short


def _covering(image: Image.Image, area: Size) -> Size:
    """The smallest size of the image's proportions that covers `area`."""
    if area[0] == area[1]:  # the libraries round down for a square, and timm rounds to the nearest for an oblong
        short = min(image.size)
        return area[0] * image.height // short, area[0] * image.width // short
    ratio = min(image.height / area[0], image.width / area[1])
    return round(image.height / ratio), round(image.width / ratio)


def _within(image: Image.Image, short: int, long: int) -> Size:
    """The largest size of the image's proportions within these bounds, rounded as transformers rounds it."""
    least, most = sorted(image.size)
    exact = long * least / most if most / least * short > long else short
    sides = (least, most) if round(exact) == least else (max(round(exact), 1), int(exact * most / least))
    return sides if image.height <= image.width else (sides[1], sides[0])


def _offset(margin: int, rule: Preprocessing) -> int:
    return margin // 2 if rule.crop_rounding == "down" else round(margin / 2)
