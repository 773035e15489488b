"""Images with their true boxes, from a file in COCO's JSON format."""

import json
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lrx.core.errors import LrxError, first_line
from lrx.core.progress import note
from lrx.core.tasks import Task
from lrx.core.tensors import Array
from lrx.data.batch import Batch, Rows
from lrx.data.labels.encoder import LabelEncoder
from lrx.data.readers.context import ReadContext
from lrx.data.readers.image_files import image_rows
from lrx.metrics.average_precision import NO_BOX

_MOST_BYTES = 2**30  # twice COCO's own training set
_PROPORTION_ERROR = 0.02  # a scaled copy of an image rounds its sides


@dataclass(frozen=True)
class _Image:
    name: str
    size: tuple[float, float] | None  # width and height, as the file states them
    boxes: list[list[float]]  # x1, y1, x2, y2 in pixels, whether it is a crowd, and the class


def coco_rows(path: Path, context: ReadContext) -> Rows:
    encoder = context.encoder
    if encoder and encoder.task is not Task.DETECTION:
        raise LrxError(f"{path}: JSON is read as COCO's boxes, but the task is {encoder.task}. Give other data.")
    if path.stat().st_size > _MOST_BYTES:
        raise LrxError(f"{path}: is larger than the limit of {_MOST_BYTES:,} bytes. Give a part of it.")
    try:
        every = _images(json.loads(path.read_bytes()), encoder, str(path))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        problem = f"an entry {error} is missing" if isinstance(error, KeyError) else first_line(error)
        raise LrxError(
            f"{path}: is not in COCO's format ({problem}). Expected the lists images, annotations and categories. "
            "Save any other data as a CSV, .xlsx or .parquet file."
        ) from error
    images = [every[row] for row in context.kept(len(every))]
    folder = _image_folder(path, images[0].name)
    rows = image_rows([image.name for image in images], lambda row: folder / images[row].name, None, context)
    most = max(len(image.boxes) for image in images)
    if not most:
        return rows

    def read(numbers: Array) -> list[Batch]:
        labels = np.stack([_true_boxes(images[row], folder, most) for row in numbers])
        batches = rows.read(numbers)
        parts = np.split(labels, np.cumsum([len(batch) for batch in batches[:-1]], dtype=int))
        return [replace(batch, labels=part) for batch, part in zip(batches, parts, strict=True)]

    return Rows(rows.size, True, read)


def _images(content: Any, encoder: LabelEncoder | None, title: str) -> list[_Image]:
    """Some tools write ids as text and others as numbers, so they are compared as text."""
    if not isinstance(content, dict):
        raise ValueError("it holds no JSON object")
    annotations = content.get("annotations", []) if encoder else []
    classes = _classes(content, encoder, title) if encoder and annotations else {}
    boxes = defaultdict(list)
    for each in annotations:
        x, y, width, height = map(float, each["bbox"])
        if not (math.isfinite(x + y + width + height) and min(width, height) >= 0):
            raise ValueError(f"the bbox {each['bbox']} is not a corner, a width and a height")
        crowd = int(each.get("iscrowd") or 0)
        boxes[str(each["image_id"])].append([x, y, x + width, y + height, crowd, classes[str(each["category_id"])]])
    images = {str(each["id"]): each for each in content["images"]}
    if len(images) < len(content["images"]):
        raise ValueError("two images have the same id")
    if unknown := boxes.keys() - images.keys():
        raise ValueError(f"an annotation belongs to the image {min(unknown)}, which is not listed")
    return [_Image(each["file_name"].replace("\\", "/"), _size(each), boxes[key]) for key, each in images.items()]


def _size(image: Any) -> tuple[float, float] | None:
    return (float(image["width"]), float(image["height"])) if image.get("width") and image.get("height") else None


def _classes(content: Any, encoder: LabelEncoder, title: str) -> dict[str, int]:
    """The model's class for each category id that has a box."""
    names = {str(each["id"]): str(each["name"]) for each in content["categories"]}
    used = {str(each["category_id"]) for each in content["annotations"]}
    if unknown := used - names.keys():
        raise ValueError(f"an annotation has the category {min(unknown)}, which is not listed")
    if encoder.classes:
        return {key: encoder.classes.find(names[key], title) for key in sorted(used)}
    note(f"{title}: the model stores no class names, so the category ids are its classes. --classes changes this.")
    return {key: int(key) for key in used}


def _image_folder(path: Path, name: str) -> Path:
    """Beside annotations/instances_val2017.json, COCO keeps its images in val2017."""
    here = path.absolute().parent
    split = path.stem.rpartition("_")[2]
    folders = [here / inner for inner in (split, f"images/{split}", "", "images", "data")]
    folders += [here.parent / inner for inner in (split, f"images/{split}", "images", "")]
    found = next((folder for folder in folders if (folder / name).is_file()), None)
    if found is None:
        raise LrxError(
            f"{path}: names the image {name}, which was not found. Put the images beside it, or in a folder called "
            f"images or {split} beside it or its folder."
        )
    return found


def _true_boxes(image: _Image, folder: Path, rows: int) -> Array:
    """[rows, 6], in fractions of the image."""
    from lrx.data.preprocessing.images import upright_size

    found = upright_size(folder / image.name)
    width, height = image.size or found
    if abs(width / height * found[1] / found[0] - 1) > _PROPORTION_ERROR:
        raise LrxError(
            f"{folder / image.name}: is {found[0]} wide and {found[1]} high when upright, but its boxes are for "
            f"{width:g} by {height:g}. It may have been cropped, or its EXIF tag may turn it. Correct one of the two."
        )
    boxes = np.full((rows, 6), NO_BOX, np.float64)
    boxes[: len(image.boxes)] = np.reshape(image.boxes, (-1, 6)) / [width, height, width, height, 1, 1]
    return boxes
