"""Reading and writing ONNX model files."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from google.protobuf.wrappers_pb2 import UInt64Value
from onnx import TensorProto
from onnx.external_data_helper import uses_external_data

from lrx.core.errors import LrxError
from lrx.core.files import PathLike, all_or_none, atomic, behind_links, existing_file, on_success
from lrx.core.tensors import Array
from lrx.graph.external_data import map_tensor, remove_unused, side_files_named_by, write_side_file
from lrx.graph.model import LARGE, Model, copied, stored_tensors

SINGLE_FILE_LIMIT = 2**31 - 2**24  # protobuf's limit, less room for its framing
Pieces = list[bytes | memoryview]


def load(path: PathLike) -> Model:
    """Read a model. Tensors in side files are memory-mapped instead of being copied."""
    file = existing_file(path)
    proto = _parse(file)
    blobs = {}
    for tensor in filter(uses_external_data, proto.graph.initializer):
        if (blob := map_tensor(tensor, file)).nbytes >= LARGE:
            blobs[tensor.name] = blob
        else:
            _embed(tensor, blob)
    for tensor in list(stored_tensors(proto.graph))[len(proto.graph.initializer) :]:
        if uses_external_data(tensor):
            _embed(tensor, map_tensor(tensor, file))
    return Model.from_proto(proto, blobs)


def side_files(model: Model) -> set[Path]:
    """The files from which the weights of a loaded model are mapped."""
    return {Path(blob.filename) for blob in model.blobs.values() if isinstance(blob, np.memmap) and blob.filename}


def save(model: Model, path: PathLike, verify: Callable[[Path], object] | None = None) -> None:
    """Write `model` atomically, once `verify` has accepted the staged file.

    Above 2 GB the weights go to a side file named after its contents. The previous model and its side file therefore
    stay whole until the one rename that replaces the model.
    """
    destination = behind_links(Path(path))
    large = model.nbytes > SINGLE_FILE_LIMIT
    if large and not destination.parent.samefile(Path(path).parent):
        raise LrxError(
            f"{path}: is a link to another folder, through which the side file of a model above 2 GB would not be "
            f"found. Write to {destination} itself."
        )
    replaced = side_files_named_by(destination)
    with all_or_none():
        pieces = [write_side_file(model, destination).SerializeToString()] if large else _serialized(model)
        with atomic(destination) as staged:
            with staged.open("wb") as out:
                out.writelines(pieces)
            if verify:
                verify(staged)
        mapped = {file.resolve() for file in side_files(model)}
        on_success(lambda: remove_unused([side for side in replaced if side.resolve() not in mapped]))


def _serialized(model: Model) -> Pieces:
    """The model's bytes, with every tensor inside. The weights bypass protobuf, which would copy them three times."""
    proto = copied(model.proto)
    tensors = Pieces()
    for tensor in proto.graph.initializer:
        raw = Pieces()
        if uses_external_data(tensor):
            _clear_external_data(tensor)
            raw = _field(TensorProto.RAW_DATA_FIELD_NUMBER, [model.blobs[tensor.name].data])
        tensors += _field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, [tensor.SerializeToString(), *raw])
    proto.graph.ClearField("initializer")
    graph = _field(onnx.ModelProto.GRAPH_FIELD_NUMBER, [proto.graph.SerializeToString(), *tensors])
    proto.ClearField("graph")
    return [proto.SerializeToString(), *graph]


def _field(number: int, contents: Pieces) -> Pieces:
    """A length-delimited protobuf field. Its length is encoded like the value of an integer field."""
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


def _clear_external_data(tensor: TensorProto) -> None:
    tensor.ClearField("external_data")
    tensor.ClearField("data_location")


def _embed(tensor: TensorProto, blob: Array) -> None:
    _clear_external_data(tensor)
    tensor.raw_data = blob.tobytes()
