"""The one way in: from whatever the user calls data to a `Dataset`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from lrx.core.errors import LrxError
from lrx.core.files import existing_file
from lrx.core.preprocessing import Preprocessing
from lrx.core.raw_input import RawInput
from lrx.core.tasks import Task
from lrx.core.tensors import TensorSpec
from lrx.data.batch import Rows
from lrx.data.dataset import Dataset
from lrx.data.labels.encoder import LabelEncoder, Labels
from lrx.data.options import DataOptions
from lrx.data.preprocessing.input_adapter import InputAdapter
from lrx.data.readers.arrays import array_rows, npz_rows
from lrx.data.readers.cifar import cifar_files, cifar_rows, is_cifar_file
from lrx.data.readers.coco import coco_rows
from lrx.data.readers.context import ReadContext
from lrx.data.readers.image_files import image_rows, is_image
from lrx.data.readers.image_folders import folder_rows
from lrx.data.readers.label_lists import is_label_list, list_rows
from lrx.data.readers.mask_folders import mask_folders, mask_rows
from lrx.data.readers.numpy_files import open_npy
from lrx.data.readers.python_objects import object_source
from lrx.data.readers.tables import table_rows
from lrx.data.readers.texts import is_text_file, is_text_list, text_file_rows, text_list_rows

_OTHER_FORMATS = {
    **dict.fromkeys((".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".7z"), "Unpack it first."),
    **dict.fromkeys((".xls", ".ods", ".jsonl"), "Save it as a CSV, .xlsx or .parquet file."),
    **dict.fromkeys((".pt", ".pth", ".h5", ".hdf5", ".mat", ".onnx"), "Give the data as an .npz with x and y."),
}


def open_data(
    source: object,
    inputs: Sequence[TensorSpec],
    preprocessing: Preprocessing,
    options: DataOptions | None = None,
    *,
    labels: Labels | None,
    example_shapes: Mapping[str, Sequence[int]] | None = None,
    ood: bool = False,
    raw: RawInput | None = None,
    keep_pixels: bool = False,
) -> Dataset:
    """`source` (a path, arrays, a data set or an iterable of batches) as batches for a model with these `inputs`.

    With `labels=None`, labels are neither read nor checked. `preprocessing` already has the `options` applied.
    `example_shapes` gives, without the batch axis, the sizes to which images are brought where the model's are free.
    Floats that plainly lack the model's scaling are refused, unless they are meant to be out of distribution (`ood`).
    `keep_pixels` leaves the scaling of images to the caller; see `InputAdapter`.
    """
    if isinstance(source, str) and not source:
        raise LrxError("The data's path is empty. Name a file or a folder.")
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    title = str(path) if path else f"the data ({type(source).__name__})"
    # Masks in arrays stay aligned with their images only if those keep their size.
    masks = labels is not None and labels.task is Task.SEGMENTATION and (not path or path.suffix.lower() == ".npz")
    examples = {} if masks else example_shapes or {}
    flags = {"alone": len(inputs) == 1, "resizable": not masks, "ood": ood, "keep_pixels": keep_pixels}
    adapters = {
        spec.name: InputAdapter(spec, preprocessing, title, examples.get(spec.name), **flags) for spec in inputs
    }
    options = options or DataOptions()
    encoder = None
    if labels:
        encoder = LabelEncoder(labels, preprocessing.classes, preprocessing.first_label, options.ignore_label)
    context = ReadContext(title, adapters, preprocessing, encoder, options, raw)
    if is_text_list(source):
        return Dataset(title, text_list_rows(source, context), None)
    rows = _path_rows(path, context) if path else object_source(source, context)
    if masks and rows.labelled and raw and raw.preprocessing.resizes:
        raise LrxError(f"{title}: holds masks in an array, but the model resizes its images. Give them as folders.")
    pictures = [adapter for adapter in adapters.values() if adapter.is_picture and len(adapters) == 1]
    return Dataset(title, rows, pictures[0] if pictures else None)


def _path_rows(path: Path, context: ReadContext) -> Rows:
    if path.is_dir() and (folders := mask_folders(path, context)):
        return mask_rows(*folders, context)
    if path.is_dir():
        batches = cifar_files(path, scored=context.encoder is not None)
        return cifar_rows(batches, context) if batches else folder_rows(path, context)
    suffix = existing_file(path).suffix.lower()
    if suffix == ".npz":
        return npz_rows(path, context)
    if suffix == ".npy":
        array = open_npy(path)
        return array_rows({context.only_input().spec.name: array}, None, len(array), context)
    if is_image(path.name):
        return image_rows([path.name], lambda _: path, None, context)
    if suffix == ".json":
        return coco_rows(path, context)
    if suffix in _OTHER_FORMATS:
        raise LrxError(f"{path}: data is not read from {suffix} files. {_OTHER_FORMATS[suffix]}")
    if is_text_file(path, context):
        return text_file_rows(path, context)
    if is_cifar_file(path):
        return cifar_rows([path], context)
    # A model that knows its columns takes tables, one of whose other columns may well name images.
    if context.preprocessing.columns is None and is_label_list(path):
        return list_rows(path, context)
    return table_rows(path, context)
