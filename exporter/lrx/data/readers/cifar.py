"""CIFAR-10's own batch files, in the Python and the binary version."""

import pickle
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from lrx.core.errors import LrxError, first_line
from lrx.core.files import existing_file
from lrx.core.progress import note
from lrx.core.tensors import Array
from lrx.data.batch import Rows
from lrx.data.names import listed
from lrx.data.readers.arrays import array_rows
from lrx.data.readers.context import ReadContext
from lrx.data.readers.disk_arrays import spool

MAX_BATCH_BYTES = 1 << 30  # the published files have 31 MB
_IMAGE = (3, 32, 32)
_PIXELS = 3 * 32 * 32


def is_cifar_file(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() == ".bin" or file.read(1) == pickle.PROTO


def cifar_files(folder: Path, *, scored: bool) -> list[Path]:
    """A folder's batch files, if it has any: the test batch where labels are `scored`, else the training batches."""
    for place in (folder, folder / "cifar-10-batches-py", folder / "cifar-10-batches-bin"):
        for suffix in ("", ".bin"):
            train = sorted(place.glob(f"data_batch_[0-9]{suffix}"))
            test = list(place.glob(f"test_batch{suffix}"))
            if files := (test or train) if scored else (train or test):
                note(f"{folder}: reading {listed(file.name for file in files)}. Name a batch file to read another.")
                return files
    return []


def cifar_rows(files: list[Path], context: ReadContext) -> Rows:
    name = context.only_input().spec.name
    labels: list[Array] = []

    def images() -> Iterator[Array]:
        for file in files:
            pixels, classes = _read(file)
            labels.append(classes)
            yield pixels

    stored = spool(images(), _IMAGE, np.dtype(np.uint8))
    return array_rows({name: stored}, np.concatenate(labels), len(stored), context)


def _read(path: Path) -> tuple[Array, Array]:
    if existing_file(path).stat().st_size > MAX_BATCH_BYTES:
        raise LrxError(f"{path}: is above the limit of {MAX_BATCH_BYTES >> 30} GiB for a CIFAR batch. Use an .npz.")
    try:
        return _binary(path) if path.suffix.lower() == ".bin" else _pickled(path)
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise LrxError(
            f"{path}: is not a whole CIFAR-10 batch file ({first_line(error)}). Save other data as an .npz."
        ) from error


def _binary(path: Path) -> tuple[Array, Array]:
    rows = np.fromfile(path, np.uint8).reshape(-1, 1 + _PIXELS)
    if rows[:, 0].max() > 9:
        raise ValueError("its labels are not 0 to 9")
    return rows[:, 1:].reshape(-1, *_IMAGE), rows[:, 0].copy()


def _pickled(path: Path) -> tuple[Array, Array]:
    with path.open("rb") as file:
        batch = {_text(key): value for key, value in _Unpickler(file, encoding="bytes").load().items()}
    labels = batch.get("labels", batch.get("fine_labels"))
    if not isinstance(batch.get("data"), _Inert) or not isinstance(labels, list):
        raise ValueError("it has no data and labels")
    data = batch["data"]
    if data.state:
        _, shape, dtype, fortran, raw = data.state
    else:  # protocol 5
        raw, dtype, shape, order = data.arguments
        fortran = order == "F"
    if _text(dtype.arguments[0]) != "u1" or tuple(shape) != (len(labels), _PIXELS):
        raise ValueError(f"its data is not uint8 [{len(labels)}, {_PIXELS}]")
    pixels = np.frombuffer(raw, np.uint8).reshape(shape, order="F" if fortran else "C")
    return pixels.reshape(-1, *_IMAGE), np.array(labels, np.int64)


def _text(value: Any) -> Any:
    return value.decode("latin-1") if isinstance(value, bytes) else value


class _Inert:
    """Stands in for NumPy's constructors, and only keeps what they would have been given."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state = None

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "_frombuffer", "ndarray", "dtype"):
            return type(name, (_Inert,), {})  # a class of its own, since a pickle can set its attributes
        if (module, name) == ("_codecs", "encode"):  # how Python 3 writes bytes in protocol 2
            return lambda text, _: text.encode("latin-1")
        raise pickle.UnpicklingError(f"it would run {module}.{name}")
