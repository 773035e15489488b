"""An ONNX model in memory, with its large tensors held beside the graph.

Protobuf cannot serialise more than 2 GB and copies whatever it is given. Kept outside it, the weights are shared
by every edited version of a model, and may stay mapped from their file.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from lrx.core.errors import LrxError
from lrx.core.tensors import Array, TensorSpec
from lrx.graph.batch_axes import batch_dim

LARGE = 4096  # bytes; smaller tensors stay in the graph, where shape inference reads them
FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
STANDARD_DOMAINS = ("", "ai.onnx")
OWN_PREFIX = "lrx/"  # begins the name of each node that lrx adds


@dataclass(frozen=True, eq=False)
class Model:
    """A Model never changes. To edit one, use a GraphEditor, which returns another."""

    proto: onnx.ModelProto  # a large initializer is an external reference, whose location is its own name
    blobs: Mapping[str, Array]  # the bytes of each large initializer, as uint8

    @classmethod
    def from_proto(cls, proto: onnx.ModelProto, blobs: Mapping[str, Array] | None = None) -> Self:
        """A Model of `proto`. Its large tensors are moved out, so the caller must not use `proto` afterwards."""
        held = dict(blobs or {})
        for tensor in proto.graph.initializer:
            if tensor.name in held:
                set_external_data(tensor, tensor.name, held[tensor.name].nbytes)
            elif len(raw := tensor.raw_data) >= LARGE:
                held[tensor.name] = np.frombuffer(raw, np.uint8)
                set_external_data(tensor, tensor.name, len(raw))
        return cls(copied(proto), held)  # protobuf frees cleared fields only with their whole message

    @cached_property
    def initializers(self) -> dict[str, TensorProto]:
        return {tensor.name: tensor for tensor in self.proto.graph.initializer}

    @cached_property
    def input_declarations(self) -> list[onnx.ValueInfoProto]:
        """The declarations of `inputs`, which also give the names of their dynamic axes."""
        return [value for value in self.proto.graph.input if value.name not in self.initializers]

    @cached_property
    def inputs(self) -> tuple[TensorSpec, ...]:
        """The inputs that must be fed."""
        return tuple(map(declared_spec, self.input_declarations))

    @cached_property
    def outputs(self) -> tuple[TensorSpec, ...]:
        return tuple(declared_spec(value) for value in self.proto.graph.output)

    @cached_property
    def fixed_batch(self) -> int | None:
        """The batch size if the model accepts only one size, and otherwise None."""
        batch = batch_dim(self.input_declarations)
        return batch if isinstance(batch, int) else None

    @property
    def opset(self) -> int:
        return max((entry.version for entry in self.proto.opset_import if entry.domain in STANDARD_DOMAINS), default=0)

    @property
    def metadata(self) -> dict[str, str]:
        return {entry.key: entry.value for entry in self.proto.metadata_props}

    def with_metadata(self, changes: Mapping[str, str | None]) -> Self:
        """A copy with these entries set, or removed where the value is None."""
        proto = copied(self.proto)
        merged = {**self.metadata, **changes}
        helper.set_model_props(proto, {key: value for key, value in merged.items() if value is not None})
        return replace(self, proto=proto)

    @property
    def weight_count(self) -> int:
        """How many numbers the model stores. A shared weight counts once, and indices and shapes do not count."""
        bookkeeping = (TensorProto.INT64, TensorProto.BOOL, TensorProto.STRING)
        return sum(math.prod(t.dims) for t in stored_tensors(self.proto.graph) if t.data_type not in bookkeeping)

    @property
    def nbytes(self) -> int:
        return self.proto.ByteSize() + sum(blob.nbytes for blob in self.blobs.values())

    def values(self, tensor: TensorProto) -> Array:
        """The contents of a stored tensor. Large tensors of packed types, such as int4, are not supported."""
        if tensor.data_location != TensorProto.EXTERNAL:
            return numpy_helper.to_array(tensor)
        return self.blobs[tensor.name].view(helper.tensor_dtype_to_np_dtype(tensor.data_type)).reshape(tensor.dims)


def copied(proto: onnx.ModelProto) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(proto)
    return copy


def set_external_data(tensor: TensorProto, location: str, length: int, offset: int = 0) -> None:
    """Replace the contents of `tensor` by a reference to bytes that are kept outside the graph."""
    tensor.ClearField("raw_data")
    tensor.ClearField("external_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    """The bodies of an If, Loop or Scan."""
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield attribute.g
        yield from attribute.graphs


def nested_nodes(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    """Every node inside the bodies of `node`, at any depth."""
    for body in subgraphs(node):
        for inner in body.node:
            yield inner
            yield from nested_nodes(inner)


def stored_tensors(graph: onnx.GraphProto) -> Iterator[TensorProto]:
    """Initializers and tensor attributes, those of subgraphs included."""
    yield from graph.initializer
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for body in subgraphs(node):
            yield from stored_tensors(body)


def declared_spec(value: onnx.ValueInfoProto) -> TensorSpec:
    tensor = value.type.tensor_type
    if value.type.WhichOneof("value") not in (None, "tensor_type"):
        raise LrxError(f"{value.name}: is a sequence, map or optional. lrx runs models that take and give tensors.")
    shape = tuple(dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim)
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type or TensorProto.FLOAT)
    return TensorSpec(value.name, dtype, shape if tensor.HasField("shape") else None)
