"""Arrays that stay on disk, of which only the rows asked for are read."""

import io
import math
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable
from typing import IO, Any

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tensors import Array

CHUNK_BYTES = 1 << 22


class StoredArray:
    """A C-ordered array at `offset` in `file`, which it closes when it goes. Threads may share it.

    Plain reads, unlike a memory map, leave nothing resident.
    """

    def __init__(self, file: IO[bytes], offset: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape = shape
        self.dtype = dtype
        self._file = file
        self._offset = offset
        self._width = math.prod(shape[1:])
        self._lock = threading.Lock()
        weakref.finalize(self, file.close)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: Array) -> Array:
        runs = np.split(rows, np.flatnonzero(np.diff(rows) != 1) + 1)
        with self._lock:
            data = b"".join(self._read(int(run[0]) * self._width, len(run) * self._width) for run in runs)
        return np.frombuffer(data, self.dtype).reshape(len(rows), *self.shape[1:])

    def last_axis(self, first: int, count: int) -> Array:
        """array[..., first : first + count]"""
        with self._lock:
            data = b"".join(self._read(start, count) for start in range(first, math.prod(self.shape), self.shape[-1]))
        return np.frombuffer(data, self.dtype).reshape(*self.shape[:-1], count)

    def _read(self, first: int, count: int) -> bytes:
        self._file.seek(self._offset + first * self.dtype.itemsize)
        data = self._file.read(count * self.dtype.itemsize)
        if len(data) < count * self.dtype.itemsize:
            raise LrxError(f"{self._file.name}: the file was cut short while it was being read.")
        return data


def spool(blocks: Iterable[Array], row_shape: tuple[int, ...], dtype: np.dtype[Any]) -> StoredArray:
    """Blocks of rows, joined in a nameless temporary file."""
    file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    size = 0
    try:
        for block in blocks:
            _append(file, np.ascontiguousarray(block, dtype).tobytes())
            size += len(block)
    except BaseException:
        file.close()
        raise
    return StoredArray(io.BufferedReader(file), 0, (size, *row_shape), dtype)


def _append(file: IO[bytes], data: bytes) -> None:
    if shutil.disk_usage(tempfile.gettempdir()).free < len(data) + CHUNK_BYTES or file.write(data) < len(data):
        raise LrxError(f"{tempfile.gettempdir()}: no room to unpack the data. Set TMPDIR to a larger disk.")


def rows_per_chunk(shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
    return max(1, CHUNK_BYTES // max(1, math.prod(shape[1:]) * dtype.itemsize))
