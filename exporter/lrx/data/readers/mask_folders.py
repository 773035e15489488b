"""A folder of images beside a folder of their segmentation masks."""

import re
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tasks import Task
from lrx.core.tensors import Array
from lrx.data.batch import Batch, Rows
from lrx.data.labels.encoder import VOID, LabelEncoder
from lrx.data.names import listed
from lrx.data.readers.context import ReadContext
from lrx.data.readers.image_files import image_rows, is_image
from lrx.data.readers.image_folders import files_under
from lrx.data.threads import on_all_cores

# In any letter case, and the likeliest first: Pascal VOC has both SegmentationClass and Annotations.
_IMAGE_FOLDERS = ("images", "image", "imgs", "img", "jpegimages", "pngimages")
_MASK_FOLDERS = ("masks", "mask", "segmentationclass", "labels", "label", "annotations")
_MASK_ENDING = re.compile(r"[_-](mask|label|seg|segmentation|gt)$", re.IGNORECASE)
_JUDGED_MASKS = 64


def mask_folders(root: Path, context: ReadContext) -> tuple[Path, Path] | None:
    """The folders of images and of masks in `root`, unless it lacks one or they are a classifier's classes."""
    if context.encoder and context.encoder.task in (Task.CLASSIFICATION, Task.BINARY):
        return None
    images = _subfolder(root, _IMAGE_FOLDERS)
    masks = _subfolder(root, _MASK_FOLDERS)
    return (images, masks) if images and masks else None


def mask_rows(images: Path, masks: Path, context: ReadContext) -> Rows:
    """Where no labels are used, the masks are left unread."""
    names = [name for name in files_under(images) if is_image(name)]
    if not names:
        raise LrxError(f"{images}: holds no images.")
    names = [names[row] for row in context.kept(len(names))]
    encoder = context.encoder
    if encoder is None:
        return image_rows(names, lambda row: images / names[row], None, context)
    if encoder.task is not Task.SEGMENTATION:
        raise LrxError(f"{masks}: holds masks, which {encoder.task} cannot use. Give {images}, or --task segmentation.")
    return _labelled_rows(images, names, _mask_files(masks, names), encoder, context)


def _subfolder(root: Path, names: tuple[str, ...]) -> Path | None:
    folders = {folder.name.lower(): folder for folder in root.glob("*/")}
    return next((folders[name] for name in names if name in folders), None)


def _mask_files(folder: Path, images: list[str]) -> list[Path]:
    """Each image's mask, which has its name, but may have another extension or an ending such as _mask."""
    by_stem: dict[str, list[str]] = {}
    by_shorter_stem: dict[str, list[str]] = {}
    for name in filter(is_image, files_under(folder)):
        stem = name.rpartition(".")[0]
        by_stem.setdefault(stem, []).append(name)
        by_shorter_stem.setdefault(_MASK_ENDING.sub("", stem), []).append(name)
    stems = (name.rpartition(".")[0] for name in images)
    found = [by_stem.get(stem) or by_shorter_stem.get(stem, []) for stem in stems]
    if missing := [image for image, names in zip(images, found, strict=True) if not names]:
        raise LrxError(
            f"{folder}: has no mask for {listed(missing, 3)}. Name each mask like its image, as in "
            f"{missing[0].rpartition('.')[0]}.png, or remove the images that have none."
        )
    if several := next((names for names in found if len(names) > 1), None):
        raise LrxError(f"{folder}: has several masks for one image ({listed(several)}). Keep one.")
    return [folder / names[0] for names in found]


def _labelled_rows(
    images: Path, names: list[str], masks: list[Path], encoder: LabelEncoder, context: ReadContext
) -> Rows:
    from lrx.data.preprocessing.images import decode
    from lrx.data.preprocessing.masks import decode_mask, framed_mask

    adapter = context.only_input()
    channels = adapter.image_channels()
    size, record = (
        (context.raw.size, context.raw.preprocessing) if context.raw else (adapter.size, adapter.preprocessing)
    )
    spread = np.random.default_rng(0).permutation(len(masks))
    white_is_a_class = _white_is_a_class((decode_mask(masks[row]) for row in spread), encoder, context.title)

    def pair(row: int) -> Batch:
        image = decode(images / names[row], channels)
        mask = decode_mask(masks[row])
        if mask.shape != (image[0].height, image[0].width):
            raise LrxError(
                f"{masks[row]}: has {mask.shape[0]}×{mask.shape[1]} pixels, but its image has "
                f"{image[0].height}×{image[0].width} when upright. Give each mask the size of its image."
            )
        if white_is_a_class:
            mask = _black_and_white(mask, masks[row])
        feed = adapter.from_pixels(adapter.pixels_of(image, names[row])[None], names[row : row + 1])
        labels = encoder(framed_mask(mask, size, record, str(masks[row]))[None, None], lambda _: str(masks[row]))
        return Batch({adapter.spec.name: feed}, labels, (names[row],))

    return Rows(len(names), True, lambda rows: on_all_cores(pair, rows.tolist()))


def _white_is_a_class(masks: Iterable[Array], encoder: LabelEncoder, title: str) -> bool:
    """Whether the masks are black and white, so that 255 marks the object and not unlabelled pixels."""
    if encoder.ignored == VOID or (encoder.count or 0) > VOID:
        return False
    judged = 0
    for mask in islice((mask for mask in masks if mask.any()), _JUDGED_MASKS):
        if ((mask != 0) & (mask != VOID)).any():
            return False
        judged += 1
    if judged and encoder.count != 2:
        raise LrxError(
            f"{title}: its masks hold only 0 and 255, but the model has {encoder.count} classes. "
            "Give masks of class numbers or, if 255 marks unlabelled pixels, add --ignore-label 255."
        )
    return judged > 0


def _black_and_white(mask: Array, path: Path) -> Array:
    if (others := mask[(mask != 0) & (mask != VOID)]).size:
        raise LrxError(
            f"{path}: has the label {others[0]}, where the other masks hold only 0 and 255. "
            "Save all masks alike or, if 255 marks unlabelled pixels, add --ignore-label 255."
        )
    return (mask == VOID).astype(np.uint8)
