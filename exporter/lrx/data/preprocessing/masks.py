"""Decoding segmentation masks, and framing them as their images are."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from lrx.core.errors import LrxError
from lrx.core.preprocessing import Preprocessing
from lrx.core.tensors import Array
from lrx.data.preprocessing import resizing
from lrx.data.preprocessing.images import opened, upright

_WAY_OUT = "Save the masks as grey or palette PNGs whose values are the class numbers."


def decode_mask(path: Path) -> Array:
    """The labels [H, W]: a palette's indices, or the grey values."""
    with opened(path) as image:
        if image.format in ("JPEG", "MPO"):
            raise LrxError(f"{path}: is a JPEG, whose compression changes the labels. {_WAY_OUT}")
        mode = image.mode
        values = np.asarray(upright(image))
    if values.ndim == 3:
        colours = values[:, :, :3] if mode in ("RGB", "RGBA") else values[:, :, :1]
        if mode not in ("RGB", "RGBA", "LA", "PA") or (colours != colours[:, :, :1]).any():
            raise LrxError(f"{path}: is a mask in colours, and lrx does not know which class each is. {_WAY_OUT}")
        values = values[:, :, 0]
    if values.dtype.kind == "f":
        raise LrxError(f"{path}: has floating-point pixels. {_WAY_OUT}")
    return values.astype(np.uint8 if values.dtype.itemsize == 1 else np.int32)


def framed_mask(mask: Array, size: resizing.Size | None, record: Preprocessing, title: str) -> Array:
    """`mask` after the resize and crop that `record` gives its image, with nearest neighbours."""
    if size in (None, mask.shape) and not record.resizes:
        return mask
    rule = replace(resizing.rule_for(size, record), interpolation="nearest")
    return np.asarray(resizing.resized(Image.fromarray(mask), size, rule, title))
