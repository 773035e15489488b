"""Where an output came from, so that a default name never replaces another job's file.

An origin is a digest of a command, its sources' names and the options that shape its result. The sources' contents
are left out, so the same command still replaces its own output after retraining.
"""

import hashlib
import json
import os
import zipfile
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import BinaryIO

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from lrx.core.errors import LrxError

METADATA_KEY = "lrx.origin"  # in a model
ARRAY_KEY = "origin"  # in an .npz

_VARINT = 0  # the two wire types of protobuf that a model's own fields have
_LENGTH_DELIMITED = 2


def origin_of(command: str, output: Path, /, **arguments: object) -> str:
    """The origin of the file that `command` writes to `output`, given its sources and options as `arguments`.

    Paths count relative to the output's folder, and data or modules in memory by their type. An argument that is None,
    False or empty counts as left out, so a new option does not change the origins of older files.
    """
    folder = output.parent.resolve()
    described = {name: _described(value, folder) for name, value in arguments.items()}
    given = {name: value for name, value in described.items() if value is not False and value not in (None, [], {})}
    return hashlib.sha256(json.dumps([command, given], sort_keys=True).encode()).hexdigest()


def require_same_origin(default: Path, origin: str) -> None:
    """Refuse a default output name that holds a file of another origin, or of none."""
    if not default.is_file() or default.stat().st_size == 0:
        return
    stored = stored_origin(default)
    if stored == origin:
        return
    made = "from another source or with other options" if stored else "by another tool or by lrx 0.2"
    raise LrxError(
        f"{default}: already exists, and was made {made}. Choose another name with -o, or replace it with -o {default}."
    )


def stored_origin(file: Path) -> str | None:
    """The origin in a model or an .npz, or None if it has none. The weights and arrays are not read."""
    try:
        with file.open("rb") as opened:
            return _in_archive(opened) if file.suffix == ".npz" else _in_model(opened)
    except (OSError, ValueError, KeyError, EOFError, DecodeError, zipfile.BadZipFile):
        return None


def _described(value: object, folder: Path) -> object:
    """`value` as JSON, the same however it was spelled: as text or a Path, a list or a tuple, 1 or 1.0."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str | os.PathLike):
        return _relative(value, folder) if os.path.exists(value) else os.fspath(value)  # noqa: PTH110 (any text)
    if isinstance(value, Real):
        return str(value).removesuffix(".0")
    if isinstance(value, Mapping):
        return {str(key): _described(item, folder) for key, item in value.items()}
    if isinstance(value, list | tuple) and all(isinstance(item, str | os.PathLike | Real) for item in value):
        return [_described(item, folder) for item in value]
    return f"<{type(value).__qualname__}>"


def _relative(path: str | os.PathLike[str], folder: Path) -> str:
    """A link counts by its own name, since `latest.pt` is the same source wherever it leads today."""
    named = Path(path)
    whole = named.parent.resolve() / named.name
    return Path(os.path.relpath(whole, folder) if whole.drive == folder.drive else whole).as_posix()


def _in_archive(file: BinaryIO) -> str:
    with zipfile.ZipFile(file) as archive, archive.open(f"{ARRAY_KEY}.npy") as member:
        return str(np.lib.format.read_array(member))


def _in_model(file: BinaryIO) -> str | None:
    """Step over the model's fields, since protobuf would read the whole graph to reach the metadata behind it."""
    while (tag := _varint(file)) >> 3 and tag & 7 in (_VARINT, _LENGTH_DELIMITED):
        number = _varint(file)
        if tag & 7 == _VARINT:
            continue
        if tag >> 3 != onnx.ModelProto.METADATA_PROPS_FIELD_NUMBER or number > 2**10:
            file.seek(number, os.SEEK_CUR)
        elif (entry := onnx.StringStringEntryProto.FromString(file.read(number))).key == METADATA_KEY:
            return entry.value
    return None


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 64, 7):
        if not (byte := file.read(1)):
            raise EOFError
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError("not a varint")
