"""Arrays, in memory or in files, matched to a model's inputs."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tasks import Task
from lrx.core.tensors import Array
from lrx.data.archives import npz_names, open_npz
from lrx.data.batch import Batch, Rows, row_names
from lrx.data.request import Request
from lrx.data.stored import StoredArray, rows_per_chunk
from lrx.data.text import listed

LABEL_KEYS = ("y", "labels", "label", "targets", "target")


def match_keys(keys: Collection[Any], request: Request) -> tuple[dict[str, Any], Any]:
    """The key of each model input, and that of the labels or None."""
    names = list(request.intakes)
    spare = {str(key).lower(): key for key in keys if key not in names}
    label = next((spare[key] for key in LABEL_KEYS if key in spare), None)
    others = [key for key in keys if key != label]
    if all(name in keys for name in names):
        inputs = {name: name for name in names}
    elif len(names) == 1 and ("x" in spare or len(others) == 1):
        inputs = {names[0]: spare.get("x", others[0])}
    else:
        wanted = " or ".join(dict.fromkeys(["x", *names])) if len(names) == 1 else listed(names)
        raise LrxError(f"{request.title}: holds {listed(keys) or 'nothing'}. Expected {wanted}, and y for any labels.")
    return inputs, label if request.encoder else None


def npz_rows(path: Path, request: Request) -> Rows:
    keys, label = match_keys(npz_names(path), request)
    opened = {key: open_npz(path, key, request.limit) for key in (*keys.values(), label) if key is not None}
    size = common_length({key: length for key, (_, length) in opened.items()}, request)
    inputs = {name: opened[key][0] for name, key in keys.items()}
    return array_rows(inputs, None if label is None else opened[label][0], size, request)


def common_length(lengths: Mapping[str, int], request: Request) -> int:
    if len(set(lengths.values())) > 1:
        found = listed(f"{name} has {length}" for name, length in lengths.items())
        raise LrxError(f"{request.title}: the arrays differ in their number of rows: {found}. Give one for each input.")
    return next(iter(lengths.values()))


def array_rows(inputs: Mapping[str, Any], labels: Any, size: int, request: Request) -> Rows:
    """Rows of arrays, tensors or stored arrays of length `size`. What can be found wrong cheaply is found now."""

    def read(rows: Array) -> list[Batch]:
        taken = {name: _take(values, rows) for name, values in inputs.items()}
        return [array_batch(taken, None if labels is None else _take(labels, rows), row_names(rows), request)]

    size = request.limited(size)
    read(np.arange(1))
    if labels is not None and request.encoder and request.encoder.task is not Task.SEGMENTATION:
        step = rows_per_chunk(tuple(labels.shape), np.dtype(np.complex128))
        for first in range(0, size, step):
            rows = np.arange(first, min(first + step, size))
            _encoded(_take(labels, rows), range(first, size), request)
    return Rows(size, labels is not None, read)


def array_batch(inputs: Mapping[str, Array], labels: Array | None, names: tuple[str, ...], request: Request) -> Batch:
    feeds = {name: intake.from_array(inputs[name], names) for name, intake in request.intakes.items()}
    return Batch(feeds, _encoded(labels, names, request), names)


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


def _encoded(labels: Array | None, names: Sequence[object], request: Request) -> Array | None:
    if labels is None or request.encoder is None:
        return None
    return request.encoder(labels, lambda row: f"{request.title}: row {names[row]}")
