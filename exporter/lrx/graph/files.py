"""Reading and writing ONNX files, side files included."""

import hashlib
import math
import mmap
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from google.protobuf.wrappers_pb2 import UInt64Value
from onnx import TensorProto
from onnx.external_data_helper import ExternalDataInfo, uses_external_data

from lrx.core.errors import LrxError, first_line
from lrx.core.files import PathLike, all_or_none, atomic, behind_links, existing_file, on_failure, on_success, staging
from lrx.core.tensors import Array
from lrx.graph.model import LARGE, Model, copied, set_external_data, stored_tensors

SINGLE_FILE_LIMIT = 2**31 - 2**24  # protobuf's limit, less room for its framing
_ALIGNMENT = 2**16  # lets ONNX Runtime map each tensor, on Windows too
_FIRST_BYTE = b"\x08"  # of a model: the tag of its IR version
Pieces = list[bytes | memoryview]


def load(path: PathLike) -> Model:
    """Read a model. Tensors in side files are mapped, not copied."""
    file = existing_file(path)
    proto = _parse(file)
    blobs = {}
    for tensor in filter(uses_external_data, proto.graph.initializer):
        if (blob := _mapped(tensor, file)).nbytes >= LARGE:
            blobs[tensor.name] = blob
        else:
            _embed(tensor, blob)
    for tensor in list(stored_tensors(proto.graph))[len(proto.graph.initializer) :]:
        if uses_external_data(tensor):
            _embed(tensor, _mapped(tensor, file))
    return Model.from_proto(proto, blobs)


def side_files(model: Model) -> set[Path]:
    """The files from which the weights of a loaded model are mapped."""
    return {Path(blob.filename) for blob in model.blobs.values() if isinstance(blob, np.memmap) and blob.filename}


def save(model: Model, path: PathLike, verify: Callable[[Path], object] | None = None) -> None:
    """Write `model` atomically, once `verify` has accepted the staged file.

    Above 2 GB the weights go to a side file named after its contents. The previous model and its side file therefore
    stay whole until the one rename that replaces the model.
    """
    target = behind_links(Path(path))
    large = model.nbytes > SINGLE_FILE_LIMIT
    if large and not target.parent.samefile(Path(path).parent):
        raise LrxError(
            f"{path}: is a link to another folder, through which the side file of a model above 2 GB would not be "
            f"found. Write to {target} itself."
        )
    replaced = [side for side in target.parent.iterdir() if _is_side_file(side, target) and _refers_to(target, side)]
    with all_or_none():
        pieces = [_spill(model, target).SerializeToString()] if large else _serialized(model)
        with atomic(target) as staged:
            with staged.open("wb") as out:
                out.writelines(pieces)
            if verify:
                verify(staged)
        mapped = {file.resolve() for file in side_files(model)}
        on_success(lambda: _remove_unused([side for side in replaced if side.resolve() not in mapped]))


def _serialized(model: Model) -> Pieces:
    """The model's bytes, with every tensor inside. Given the weights, protobuf would copy them three times."""
    proto, tensors = copied(model.proto), Pieces()
    for tensor in proto.graph.initializer:
        raw = Pieces()
        if uses_external_data(tensor):
            _detach(tensor)
            raw = _field(TensorProto.RAW_DATA_FIELD_NUMBER, [model.blobs[tensor.name].data])
        tensors += _field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, [tensor.SerializeToString(), *raw])
    proto.graph.ClearField("initializer")
    graph = _field(onnx.ModelProto.GRAPH_FIELD_NUMBER, [proto.graph.SerializeToString(), *tensors])
    proto.ClearField("graph")
    return [proto.SerializeToString(), *graph]


def _field(number: int, contents: Pieces) -> Pieces:
    """A length-delimited protobuf field. Its length is spelled as an integer field's value is, after a one-byte tag."""
    length = UInt64Value(value=sum(map(len, contents))).SerializeToString()[1:] or b"\0"
    return [bytes([number << 3 | 2]), length, *contents]


def _parse(file: Path) -> onnx.ModelProto:
    way_out = " Run `lrx export` on it first." if file.suffix.lower() in (".pt", ".pth", ".th", ".ckpt") else ""
    problem = LrxError(f"{file}: is not an ONNX model, or is truncated.{way_out}")
    if file.stat().st_size >= 2**31:
        raise problem
    try:
        proto = onnx.ModelProto.FromString(np.memmap(file, mode="r").data)
    except DecodeError as error:
        raise problem from error
    if not (proto.graph.output and proto.opset_import):
        raise problem
    return proto


def _mapped(tensor: TensorProto, file: Path) -> Array:
    try:
        info = ExternalDataInfo(tensor)
    except ValueError as error:
        raise LrxError(f"{file}: {first_line(error)}") from error
    side = file.parent / info.location
    # A link may lead elsewhere only together with the model, as in a Hugging Face cache.
    if not any(side.resolve().is_relative_to(home) for home in (file.parent.resolve(), file.resolve().parent)):
        raise LrxError(
            f"{file}: takes {tensor.name} from {info.location}, outside its own folder. lrx will not read it."
        )
    if not side.is_file():
        raise LrxError(
            f"{file}: its weights are in the side file {info.location}, which is missing. Copy it beside it."
        )
    length = info.length or _byte_count(tensor)
    if length == 0:
        return np.empty(0, np.uint8)
    try:
        return np.memmap(side, np.uint8, "r", offset=info.offset or 0, shape=length)
    except ValueError as error:
        raise LrxError(f"{side}: is truncated: it ends before the weights {tensor.name}.") from error


def _byte_count(tensor: TensorProto) -> int:
    """What the tensor's shape and type take. Types of fewer than eight bits, such as INT4, are packed."""
    packed = re.match(r"(?:U?INT|FLOAT)([246])(?!\d)", TensorProto.DataType.Name(tensor.data_type))
    bits = int(packed[1]) if packed else 8 * onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    return (math.prod(tensor.dims) * bits + 7) // 8


def _detach(tensor: TensorProto) -> None:
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def _embed(tensor: TensorProto, blob: Array) -> None:
    _detach(tensor)
    tensor.raw_data = blob.tobytes()


def _side_file(model: Model, target: Path) -> Path:
    digest = hashlib.sha256()
    for tensor in filter(uses_external_data, model.proto.graph.initializer):
        digest.update(str(model.blobs[tensor.name].nbytes).encode())
        digest.update(model.blobs[tensor.name].data)
    return target.with_name(f"{target.name}.{digest.hexdigest()[:12]}.data")


def _is_side_file(file: Path, target: Path) -> bool:
    return bool(re.fullmatch(re.escape(target.name) + r"\.[0-9a-f]{12}\.data", file.name))


def _refers_to(file: Path, side: Path) -> bool:
    """Whether `file`, whatever it is called, is a model that names `side`."""
    if not file.is_file() or not 0 < file.stat().st_size < 2**31:
        return False
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as contents:
        return contents[:1] == _FIRST_BYTE and contents.find(os.fsencode(side.name)) >= 0


def _remove_unused(sides: list[Path]) -> None:
    """Remove the side files of a replaced model, unless a copy of it in the same folder still needs them."""
    for side in sides:
        with suppress(OSError):  # a file that cannot be read may be such a copy
            if not any(_refers_to(file, side) for file in side.parent.iterdir()):
                side.unlink()


def _spill(model: Model, target: Path) -> onnx.ModelProto:
    """Write the large tensors to the side file of `target`, and return the graph that refers to them.

    The side file takes its name at once, so that the staged model can be run. No other contents ever have that name.
    """
    proto = copied(model.proto)
    side = _side_file(model, target)
    if not side.exists():
        on_failure(lambda: side.unlink(missing_ok=True))
    with staging(side, like=target) as staged, staged.open("wb") as out:
        for tensor in filter(uses_external_data, proto.graph.initializer):
            blob = model.blobs[tensor.name]
            out.write(bytes(-out.tell() % _ALIGNMENT))
            set_external_data(tensor, side.name, blob.nbytes, out.tell())
            out.write(blob.data)
    staged.replace(side)
    return proto
