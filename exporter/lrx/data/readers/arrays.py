"""Arrays, in memory or in files, matched to a model's inputs."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tasks import Task
from lrx.core.tensors import Array
from lrx.data.batch import Batch, Rows, row_names
from lrx.data.names import listed
from lrx.data.readers.context import ReadContext
from lrx.data.readers.disk_arrays import StoredArray, rows_per_chunk
from lrx.data.readers.numpy_files import npz_names, open_npz

LABEL_KEYS = ("y", "labels", "label", "targets", "target")


def match_keys(keys: Collection[Any], context: ReadContext) -> tuple[dict[str, Any], Any]:
    """The key of each model input, and that of the labels or None."""
    names = list(context.adapters)
    spare = {str(key).lower(): key for key in keys if key not in names}
    label = next((spare[key] for key in LABEL_KEYS if key in spare), None)
    others = [key for key in keys if key != label]
    if all(name in keys for name in names):
        inputs = {name: name for name in names}
    elif len(names) == 1 and ("x" in spare or len(others) == 1):
        inputs = {names[0]: spare.get("x", others[0])}
    else:
        wanted = " or ".join(dict.fromkeys(["x", *names])) if len(names) == 1 else listed(names)
        raise LrxError(f"{context.title}: holds {listed(keys) or 'nothing'}. Expected {wanted}, and y for any labels.")
    return inputs, label


def npz_rows(path: Path, context: ReadContext) -> Rows:
    keys, label = match_keys(npz_names(path), context)
    labels, label_count = _npz_labels(path, label, context)
    needed = context.limit
    if labels is not None:
        needed = int(context.kept(label_count, class_groupings(labels))[-1]) + 1
    opened = {key: open_npz(path, key, needed) for key in keys.values()}
    lengths = {key: length for key, (_, length) in opened.items()}
    if labels is not None and context.encoder:
        lengths[label] = label_count
    inputs = {name: opened[key][0] for name, key in keys.items()}
    return array_rows(inputs, labels, common_length(lengths, context), context)


def _npz_labels(path: Path, key: str | None, context: ReadContext) -> tuple[StoredArray | None, int]:
    """The labels and their count, if the job or --limit has a use for them. Masks are unpacked only up to the limit."""
    if key is None or not (context.encoder or context.limit):
        return None, 0
    try:
        labels, count = open_npz(path, key, context.limit)
        return open_npz(path, key) if len(labels) < count and len(labels.shape) < 3 else (labels, count)
    except LrxError:
        if context.encoder:
            raise
        return None, 0


def class_groupings(labels: Any) -> Iterator[Array]:
    """For --limit, a value for each row that stands for its class. Masks give none."""
    if labels is not None and len(labels.shape) in (1, 2):
        values = np.concatenate([_class_values(block) for _, block in _blocks(labels, np.arange(len(labels)))])
        yield values.astype(str) if values.dtype.hasobject else values


def _class_values(block: Array) -> Array:
    matrix = block.reshape(len(block), -1)
    return matrix.argmax(axis=1) if matrix.shape[1] > 1 and matrix.dtype.kind in "fiub" else matrix[:, 0]


def _blocks(labels: Any, rows: Array) -> Iterator[tuple[Array, Array]]:
    step = rows_per_chunk(tuple(labels.shape), np.dtype(np.complex128))
    for first in range(0, len(rows), step):
        yield rows[first : first + step], _take(labels, rows[first : first + step])


def common_length(lengths: Mapping[str, int], context: ReadContext) -> int:
    if len(set(lengths.values())) > 1:
        found = listed(f"{name} has {length}" for name, length in lengths.items())
        raise LrxError(f"{context.title}: the arrays differ in their number of rows: {found}. Give one for each input.")
    return next(iter(lengths.values()))


def array_rows(inputs: Mapping[str, Any], labels: Any, size: int, context: ReadContext) -> Rows:
    """Rows of arrays, tensors or stored arrays of length `size`. What can be found wrong cheaply is found now."""
    kept = context.kept(size, class_groupings(labels) if labels is not None and len(labels) == size else ())
    encoder = context.encoder if labels is not None else None

    def read(places: Array) -> list[Batch]:
        rows = kept[places]
        taken = {name: _take(values, rows) for name, values in inputs.items()}
        return [array_batch(taken, _take(labels, rows) if encoder else None, row_names(rows), context)]

    if encoder and encoder.counts_from_one and math.prod(labels.shape[1:]) == 1:
        encoder.require_zero(_take(labels, np.arange(size)), context.title)
    for name, adapter in context.adapters.items():
        if adapter.checks_scaling:
            adapter.refuse_unscaled(_take(inputs[name], _spread(kept, 256 if len(inputs[name].shape) == 2 else 4)))
    read(np.arange(1))
    if encoder and encoder.task is not Task.SEGMENTATION:
        for rows, block in _blocks(labels, kept):
            _encoded(block, rows, context)
    return Rows(len(kept), encoder is not None, read)


def _spread(rows: Array, most: int) -> Array:
    """Rows from all over the data, because the first ones of sorted data are not typical."""
    return rows[:: math.ceil(len(rows) / most)]


def array_batch(
    inputs: Mapping[str, Array], labels: Array | None, names: tuple[str, ...], context: ReadContext
) -> Batch:
    feeds = {name: adapter.from_array(inputs[name], names) for name, adapter in context.adapters.items()}
    return Batch(feeds, _encoded(labels, names, context), names)


def as_array(values: Any) -> Array:
    """NumPy's view of anything array-like, including a torch tensor on any device."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = (values.float() if str(values.dtype).endswith("bfloat16") else values).numpy()
    try:
        return np.asarray(values)
    except ValueError:
        raise LrxError("The data holds rows of different lengths. Pad them to one length in each batch.") from None


def _take(values: Any, rows: Array) -> Array:
    return as_array(values[rows if isinstance(values, np.ndarray | StoredArray) else rows.tolist()])


def _encoded(labels: Array | None, names: Sequence[object] | Array, context: ReadContext) -> Array | None:
    if labels is None or context.encoder is None:
        return None
    return context.encoder(labels, lambda row: f"{context.title}: row {names[row]}")
