"""Side files, in which ONNX keeps weights as external data. A model above 2 GB needs one."""

import hashlib
import math
import mmap
import os
import re
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from lrx.core.errors import LrxError, first_line
from lrx.core.files import on_failure, staging
from lrx.core.tensors import Array
from lrx.graph.model import Model, copied, set_external_data

_ALIGNMENT = 2**16  # lets ONNX Runtime memory-map each tensor, on Windows too
_FIRST_BYTE = b"\x08"  # every model begins with the tag of its IR version


def map_tensor(tensor: TensorProto, file: Path) -> Array:
    """The bytes of an external tensor of the model in `file`, memory-mapped from its side file."""
    try:
        info = ExternalDataInfo(tensor)
    except ValueError as error:
        raise LrxError(f"{file}: {first_line(error)}") from error
    side = file.parent / info.location
    # A side file may be a link into another folder only if the model is too, as in a Hugging Face cache.
    if not any(side.resolve().is_relative_to(home) for home in (file.parent.resolve(), file.resolve().parent)):
        raise LrxError(
            f"{file}: takes {tensor.name} from {info.location}, outside its own folder. lrx will not read it."
        )
    if not side.is_file():
        raise LrxError(
            f"{file}: its weights are in the side file {info.location}, which is missing. "
            "Copy the side file into the model's folder."
        )
    length = info.length or _byte_count(tensor)
    if length == 0:
        return np.empty(0, np.uint8)
    try:
        return np.memmap(side, np.uint8, "r", offset=info.offset or 0, shape=length)
    except ValueError as error:
        raise LrxError(f"{side}: is truncated: it ends before the weights {tensor.name}.") from error


def write_side_file(model: Model, destination: Path) -> onnx.ModelProto:
    """Write the large tensors to the side file of `destination`, and return the graph that refers to them.

    The side file gets its final name at once, so that the staged model can be run. That overwrites nothing of value,
    because the name includes a digest of the contents.
    """
    proto = copied(model.proto)
    side = _side_file_path(model, destination)
    if not side.exists():
        on_failure(lambda: side.unlink(missing_ok=True))
    with staging(side, like=destination) as staged, staged.open("wb") as out:
        for tensor in filter(uses_external_data, proto.graph.initializer):
            blob = model.blobs[tensor.name]
            out.write(bytes(-out.tell() % _ALIGNMENT))
            set_external_data(tensor, side.name, blob.nbytes, out.tell())
            out.write(blob.data)
    staged.replace(side)
    return proto


def side_files_named_by(file: Path) -> list[Path]:
    """The side files that lrx wrote for the model that is now in `file`."""
    pattern = re.escape(file.name) + r"\.[0-9a-f]{12}\.data"
    return [side for side in file.parent.iterdir() if re.fullmatch(pattern, side.name) and _refers_to(file, side)]


def remove_unused(sides: list[Path]) -> None:
    """Remove the side files of a replaced model, unless a copy of it in the same folder still needs them."""
    for side in sides:
        with suppress(OSError):  # a file that cannot be read may be such a copy
            if not any(_refers_to(file, side) for file in side.parent.iterdir()):
                side.unlink()


def _byte_count(tensor: TensorProto) -> int:
    """The size that follows from the shape and type. Types below eight bits, such as INT4, are packed."""
    packed = re.match(r"(?:U?INT|FLOAT)([246])(?!\d)", TensorProto.DataType.Name(tensor.data_type))
    bits = int(packed[1]) if packed else 8 * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    return (math.prod(tensor.dims) * bits + 7) // 8


def _side_file_path(model: Model, destination: Path) -> Path:
    digest = hashlib.sha256()
    for tensor in filter(uses_external_data, model.proto.graph.initializer):
        digest.update(str(model.blobs[tensor.name].nbytes).encode())
        digest.update(model.blobs[tensor.name].data)
    return destination.with_name(f"{destination.name}.{digest.hexdigest()[:12]}.data")


def _refers_to(file: Path, side: Path) -> bool:
    """Whether `file`, whatever it is called, is a model that names `side`."""
    if not file.is_file() or not 0 < file.stat().st_size < 2**31:
        return False
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return contents[:1] == _FIRST_BYTE and contents.find(os.fsencode(side.name)) >= 0
