"""Decoding images with Pillow: upright, in the model's channels, and with all their grey levels."""

import re
import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from lrx.core.errors import LrxError, first_line
from lrx.core.tensors import Array

# An image's channels, from 0 to 255. Pillow resizes an 8-bit RGB image whole. Any other has a plane for each channel,
# because Pillow takes a fourth channel for transparency, and holds more than 8 bits only in images of one channel.
Planes = Sequence[Image.Image]

MAX_PIXELS = 178_956_970  # where Pillow itself refuses
MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
_GREY_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R 601, as in Pillow
# Pillow's names for 16-bit colour samples. The last letter is the byte order: big, little or native.
_DEEP_COLOUR = re.compile(r"(RGB[AaX]?|CMYK|LA|[RGBA]);16[BLN]")
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def decode(path: Path, channels: int) -> Planes:
    with opened(path) as image:
        if image.tile and _DEEP_COLOUR.fullmatch(_raw_mode(image.tile[0].args)):
            return _deep_planes(_deep_colour(image, path), 65535, channels, str(path))
        return converted(image, channels, str(path))


@contextmanager
def opened(path: Path) -> Iterator[ImageFile.ImageFile]:
    """The file's contents decide the format, whatever its extension. Errors in decoding it name the file."""
    try:
        with Image.open(path, formats=_readable_formats()) as image:
            yield image
    except Image.DecompressionBombError:
        raise LrxError(f"{path}: has more pixels than the limit of {MAX_PIXELS:,}. Scale it down.") from None
    except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:
        raise LrxError(f"{path}: is not a readable image ({first_line(error)}). Replace or remove it.") from error


@cache
def _readable_formats() -> list[str]:
    Image.init()
    return [name for name in _FORMATS if name in Image.OPEN]


def converted(image: Image.Image, channels: int, title: str) -> Planes:
    """`image`, upright and with this many channels."""
    if image.mode.startswith(("I", "F")):  # Pillow would clip these at 255
        white = _white_level(image, title)
        return _deep_planes(np.asarray(upright(image))[:, :, None], white, channels, title)
    mode = _mode(channels, title)
    image = upright(image)
    if image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    if image.mode != mode:
        image = image.convert(mode)
    return image.split() if channels == 4 else [image]


def from_pixels(pixels: Array) -> Planes:
    """[H, W, C] pixels, uint8 or float32, with any number of channels."""
    if pixels.shape[2] == 3 and pixels.dtype == np.uint8:
        return [Image.fromarray(pixels)]
    return [Image.fromarray(channel) for channel in np.moveaxis(pixels, 2, 0)]


def to_pixels(planes: Planes) -> Array:
    """The image as [H, W, C]."""
    arrays = [np.atleast_3d(np.asarray(plane)) for plane in planes]
    pixels = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=2)
    return pixels if pixels.dtype == np.uint8 else pixels.clip(0, 255)  # bicubic resizing overshoots


def _mode(channels: int, title: str) -> str:
    if channels not in MODES:
        raise LrxError(f"{title}: is an image, but the model takes {channels} channels. Give the data as an .npz.")
    return MODES[channels]


def upright(image: Image.Image) -> Image.Image:
    image.load()  # first, because Pillow turns a TIFF as it loads it
    if image.getexif().get(ExifTags.Base.Orientation, 1) == 1:
        return image  # exif_transpose would copy it
    return ImageOps.exif_transpose(image)


def upright_size(path: Path) -> tuple[int, int]:
    """The width and height of the image as `decode` gives it. Most formats tell them without being decoded."""
    with opened(path) as image:
        turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return (image.height, image.width) if turned else image.size


def _white_level(image: Image.Image, title: str) -> int:
    """The largest value that a grey image of more than 8 bits can hold. Its pixels never decide that."""
    if image.mode.startswith("I;16"):
        tiff_tags = getattr(image, "tag_v2", {})
        return 2 ** tiff_tags.get(ExifTags.Base.BitsPerSample, (16,))[0] - 1
    if image.mode == "I" and image.format == "PPM":  # Pillow scales these from the maximum in their header
        return 65535
    kind = "floating-point" if image.mode == "F" else "signed or 32-bit"
    raise LrxError(
        f"{title}: has {kind} pixels, whose range is unknown. "
        "Save it with 8 or 16 unsigned bits, or give the preprocessed images as floats in an .npz."
    )


def _deep_planes(values: Array, white: int, channels: int, title: str) -> Planes:
    """Grey, RGB or RGBA `values` as float planes, with the channels converted as Pillow converts 8-bit ones."""
    mode = _mode(channels, title)
    pixels = values.astype(np.float32) / np.float32(white / 255)
    is_grey = pixels.shape[2] == 1
    if mode == "L":
        return from_pixels(pixels if is_grey else pixels[:, :, :3] @ _GREY_WEIGHTS[:, None])
    planes = list(from_pixels(pixels)) * (3 if is_grey else 1)
    if len(planes) < channels:
        planes.append(Image.new("F", planes[0].size, 255))
    return planes[:channels]


def _deep_colour(image: ImageFile.ImageFile, path: Path) -> Array:
    """A 16-bit colour file as uint16 [H, W, C].

    Pillow keeps only the high byte of each sample. Told the other byte order, it keeps the low one.
    """
    raw_mode = _raw_mode(image.tile[0].args)
    in_planes = getattr(image, "tag_v2", {}).get(ExifTags.Base.PlanarConfiguration) == 2
    if in_planes or not raw_mode.startswith(("RGB;", "RGBA;", "RGBX;")):
        raise LrxError(
            f"{path}: has 16-bit {raw_mode.partition(';')[0]} pixels in a layout of which only 8 bits can be read. "
            "Save it as a plain grey, RGB or RGBA PNG."
        )
    swapped = raw_mode[:-1] + _OTHER_BYTE_ORDER[raw_mode[-1]]
    with Image.open(path, formats=_readable_formats()) as again:
        again.tile = [tile._replace(args=_with_raw_mode(tile.args, swapped)) for tile in again.tile]
        low_bytes = np.asarray(upright(again))
    return np.asarray(upright(image)).astype(np.uint16) << 8 | low_bytes


def _raw_mode(decoder_arguments: Any) -> str:
    """How the file lays out a pixel. Pillow gives it as a decoder's only argument, or as the first of several."""
    return str(decoder_arguments[0] if isinstance(decoder_arguments, tuple) else decoder_arguments)


def _with_raw_mode(decoder_arguments: Any, raw_mode: str) -> Any:
    return (raw_mode, *decoder_arguments[1:]) if isinstance(decoder_arguments, tuple) else raw_mode
