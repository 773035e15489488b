"""Recording where an output came from, so that a default output name never overwrites another job's file.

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

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from lrx.core.errors import LrxError

METADATA_KEY = "lrx.origin"  # in a model
ARRAY_KEY = "origin"  # in an .npz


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
    """Refuse a default output name if a file is already there and has a different origin, or no origin."""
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
    """The origin in a model or an .npz, or None if it has none."""
    try:
        return _in_archive(file) if file.suffix == ".npz" else _in_model(file)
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
    """`path` relative to `folder`. A link is not followed, so `latest.pt` stays one source when it is repointed."""
    named = Path(path)
    whole = named.parent.resolve() / named.name
    return Path(os.path.relpath(whole, folder) if whole.drive == folder.drive else whole).as_posix()


def _in_archive(file: Path) -> str:
    with zipfile.ZipFile(file) as archive, archive.open(f"{ARRAY_KEY}.npy") as member:
        return str(np.lib.format.read_array(member))


def _in_model(file: Path) -> str | None:
    model = onnx.ModelProto.FromString(np.memmap(file, mode="r").data)
    return next((entry.value for entry in model.metadata_props if entry.key == METADATA_KEY), None)
