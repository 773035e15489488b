"""Folders of images: flat, or with one subfolder for each class."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.progress import note
from lrx.core.tasks import Task
from lrx.core.tensors import Array
from lrx.data.batch import Rows
from lrx.data.labels.encoder import LabelEncoder
from lrx.data.names import listed
from lrx.data.readers.context import ReadContext
from lrx.data.readers.image_files import image_rows, is_image


def folder_rows(root: Path, context: ReadContext) -> Rows:
    found = list(files_under(root))
    names = [name for name in found if is_image(name)]
    others = [name for name in found if not is_image(name)]
    if not names:
        holds = f"only {listed(others, 5)}. To read one of these, name the file" if others else "and no other files"
        raise LrxError(f"{root}: holds no images, {holds}.")
    labels = _labels(root, names, context.encoder) if context.encoder else None
    if others:
        note(f"{root}: these files are not images, so they are left out: {listed(others, 3)}.")
    kept = context.kept(len(names), [[_kind(name) for name in names]])
    names = [names[row] for row in kept]
    return image_rows(names, lambda row: root / names[row], None if labels is None else labels[kept], context)


def _kind(name: str) -> str:
    """What shows an image's class: its subfolder or, in a flat folder, its name less the last number (cat.12.jpg)."""
    return name.partition("/")[0] if "/" in name else re.sub(r"\d+\D*$", "", name)


def files_under(folder: Path, prefix: str = "", above: frozenset[Path] = frozenset()) -> Iterator[str]:
    """Names relative to the root, in torchvision's order. Links are followed, but not in circles."""
    real = folder.resolve()
    if real in above:
        return
    try:
        with os.scandir(folder) as scan:
            entries = sorted((entry.is_dir(), entry.name) for entry in scan)
    except OSError as error:
        raise LrxError(f"{folder}: cannot be listed ({error.strerror}).") from error
    for is_folder, name in entries:
        if name.startswith(".") or name in ("__MACOSX", "@eaDir"):
            continue
        yield from files_under(folder / name, f"{prefix}{name}/", above | {real}) if is_folder else [prefix + name]


def _labels(root: Path, names: list[str], encoder: LabelEncoder) -> Array | None:
    owners = [name.partition("/")[0] for name in names if "/" in name]
    if not owners or encoder.task is Task.DETECTION:
        return None
    folders = sorted(set(owners))
    if len(owners) < len(names):
        raise LrxError(
            f"{root}: has images both in class folders ({listed(folders, 3)}) and beside them ({names[0]}). "
            "Move the loose images, or give a label list."
        )
    if encoder.task is Task.SEGMENTATION:
        raise LrxError(
            f"{root}: has the subfolders {listed(folders, 3)}, but segmentation takes one called images and one called "
            "masks. Rename them or, to use no labels, give the folder that holds the images."
        )
    if encoder.task not in (Task.CLASSIFICATION, Task.BINARY):
        raise LrxError(
            f"{root}: its subfolders ({listed(folders, 3)}) would be classes, which {encoder.task} cannot use. "
            "Give the folder that holds the images, a label list or an .npz, or another --task."
        )
    index = dict(zip(folders, _class_indices(root, folders, encoder), strict=True))
    return np.array([index[owner] for owner in owners], np.int64)


def _class_indices(root: Path, folders: list[str], encoder: LabelEncoder) -> list[int]:
    numbers = [int(folder) for folder in folders] if all(folder.isdecimal() for folder in folders) else None
    if encoder.classes and (numbers is None or all(folder in encoder.classes for folder in folders)):
        return [encoder.classes.find(folder, str(root)) for folder in folders]
    way = "Add --classes FILE, with one folder name on each line in the order of the model's outputs"
    if len(folders) == encoder.count:
        if numbers and numbers != sorted(numbers):
            raise LrxError(
                f"{root}: the folders are numbers, which torchvision would sort as text ({listed(folders, 4)}), "
                f"so either order may be the model's. {way}."
            )
        note(f"{root}: classes are numbered by the sorted folder names ({listed(folders, 3)}). --classes changes this.")
        return list(range(len(folders)))
    if numbers and encoder.counts_from_one and 0 not in numbers:
        numbers = [number - 1 for number in numbers]
    if numbers and (encoder.count is None or max(numbers) < encoder.count):
        note(f"{root}: the folder names are taken as class indices. --classes changes this.")
        return numbers
    raise LrxError(
        f"{root}: has {len(folders)} class folder(s) ({listed(folders, 3)}), but the model has "
        f"{encoder.count or 'an unknown number of'} classes. {way}; or give a label list or a flat folder."
    )
