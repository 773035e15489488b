"""NumPy's .npy and .npz files, without pickles."""

import math
import struct
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from lrx.core.errors import LrxError, first_line
from lrx.core.files import PathLike, existing_file
from lrx.core.progress import note
from lrx.core.tensors import Array
from lrx.data.readers.disk_arrays import StoredArray, rows_per_chunk, spool

MAX_LOADED_BYTES = 4 << 30  # an archive that is read whole into memory
MAX_UNPACKED_BYTES = 256 << 30  # compressed data, which is unpacked to a temporary file

_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, TokenError, EOFError, OSError, RuntimeError, ValueError)


def read_npz(path: PathLike) -> dict[str, Array]:
    """Every array of an archive that fits in memory."""
    file = existing_file(path)
    with _reading(file, ".npz"), zipfile.ZipFile(file) as archive:
        members = _members(file, archive)
        _limit_expansion(file, members.values(), MAX_LOADED_BYTES)
        return {name: _load(archive, member, f"{file}: {name}") for name, member in members.items()}


def npz_names(path: Path) -> list[str]:
    with _reading(path, ".npz"), zipfile.ZipFile(path) as archive:
        return list(_members(path, archive))


def open_npz(path: Path, name: str, limit: int | None = None) -> tuple[StoredArray, int]:
    """One array of an archive, of which at least the first `limit` rows can be read, and its whole length."""
    with _reading(path, ".npz"), zipfile.ZipFile(path) as archive:
        member = _members(path, archive)[name]
        with archive.open(member) as stream:
            shape, fortran, dtype = _row_header(stream, member.file_size, f"{path}: {name}")
            stored_shape = shape[::-1] if fortran else shape
            if member.compress_type == zipfile.ZIP_STORED:
                array = StoredArray(path.open("rb"), _start(path, member) + stream.tell(), stored_shape, dtype)
            else:
                _limit_expansion(path, [member], MAX_UNPACKED_BYTES)
                array = spool(_blocks(stream, stored_shape, dtype, None if fortran else limit), stored_shape[1:], dtype)
        return _transposed(array) if fortran else array, shape[0]


def open_npy(path: Path) -> StoredArray:
    with _reading(path, ".npy"), path.open("rb") as stream:
        shape, fortran, dtype = _row_header(stream, path.stat().st_size, str(path))
        array = StoredArray(path.open("rb"), stream.tell(), shape[::-1] if fortran else shape, dtype)
        return _transposed(array) if fortran else array


@contextmanager
def _reading(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise LrxError(
            f"{path}: is cut short, damaged or not a NumPy {kind} file ({first_line(error)}). Copy or save it again."
        ) from error


def _members(path: Path, archive: zipfile.ZipFile) -> dict[str, zipfile.ZipInfo]:
    members = {member.filename[:-4]: member for member in archive.infolist() if member.filename.endswith(".npy")}
    if not members:
        raise LrxError(f"{path}: holds no NumPy arrays. Expected a file written by numpy.savez.")
    return members


def _limit_expansion(path: Path, members: Collection[zipfile.ZipInfo], most: int) -> None:
    size = sum(member.file_size for member in members)
    if size > most:
        raise LrxError(
            f"{path}: unpacks to {size / 2**30:.1f} GiB, and the limit is {most / 2**30:g} GiB. Use a smaller file."
        )


def _header(stream: IO[bytes], size: int, title: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """Shape, Fortran order and dtype, once the `size` bytes of the stream are known to hold that much."""
    read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read(stream)
    if dtype.hasobject:
        raise LrxError(f"{title} holds pickled Python objects, which could run code. Save arrays of numbers or text.")
    if min(shape, default=0) < 0 or stream.tell() + math.prod(shape) * dtype.itemsize > size:
        raise EOFError(f"too few bytes for the shape {list(shape)}")
    return shape, fortran, dtype


def _row_header(stream: IO[bytes], size: int, title: str) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    shape, fortran, dtype = _header(stream, size, title)
    if not shape or 0 in shape:
        raise LrxError(f"{title} has the shape {list(shape)}. Expected one row for each input, and at least one.")
    return shape, fortran, dtype


def _load(archive: zipfile.ZipFile, member: zipfile.ZipInfo, title: str) -> Array:
    with archive.open(member) as stream:
        _header(stream, member.file_size, title)
        stream.seek(0)
        return npy.read_array(stream, allow_pickle=False)


def _start(path: Path, member: zipfile.ZipInfo) -> int:
    """Where a member's bytes begin: after its 30-byte local header, its name and its extra field."""
    with path.open("rb") as file:
        file.seek(member.header_offset + 26)
        return member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))


def _blocks(stream: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any], limit: int | None) -> Iterator[Array]:
    size = min(shape[0], limit or shape[0])
    step = rows_per_chunk(shape, dtype)
    if size > 256 * step:
        note(f"Unpacking {size:,} compressed rows to a temporary file. An archive from numpy.savez is read in place.")
    for first in range(0, size, step):
        block = (min(step, size - first), *shape[1:])
        yield np.frombuffer(stream.read(math.prod(block) * dtype.itemsize), dtype).reshape(block)


def _transposed(array: StoredArray) -> StoredArray:
    """The rows of a Fortran-ordered array, whose file holds its transpose."""
    shape = array.shape[::-1]
    step = 16 * rows_per_chunk(shape, array.dtype)  # each block costs one read for each value of a row
    blocks = (array.last_axis(first, min(step, shape[0] - first)).T for first in range(0, shape[0], step))
    return spool(blocks, shape[1:], array.dtype)
