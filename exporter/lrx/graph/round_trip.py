"""Converting a model to graphsurgeon's nodes and tensors, and back. Only GraphEditor uses this.

graphsurgeon's own importer and exporter lose metadata, copy outer weights into If and Loop bodies, and corrupt
packed tensors. So graphsurgeon is given only the connections between nodes. Every node, weight and declaration
that an edit leaves alone is copied back from the source, byte for byte.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx import helper, numpy_helper

from lrx.core.tensors import Array
from lrx.graph.model import LARGE, STANDARD_DOMAINS, Model, copied, nested_nodes, set_external_data, subgraphs

Entry = TypeVar("Entry", onnx.TensorProto, onnx.ValueInfoProto)


class RoundTrip:
    """Imports the nodes of `source`, and exports models made of them and of new nodes.

    After the first export, the time that one takes depends only on the size of what is exported.
    """

    def __init__(self, source: Model) -> None:
        graph = source.proto.graph
        self._source = source
        self._initializers = _ByName(graph.initializer)
        self._value_infos = _ByName(graph.value_info)
        self._inputs = _ByName(graph.input)
        self.origins: dict[int, onnx.NodeProto] = {}  # by the id of the graphsurgeon node
        self.declarations = {value.name: value for value in (*graph.output, *graph.input)}
        self.optional_inputs = self._inputs.positions.keys() & source.initializers.keys()  # inputs with a default

    def import_node(self, proto: onnx.NodeProto, tensor: Callable[[str], gs.Tensor]) -> gs.Node:
        """The graphsurgeon form of a source node. `tensor` gives the tensor of each name."""
        plain = [a for a in proto.attribute if not (a.HasField("g") or a.graphs or a.ref_attr_name)]
        node = gs.Node(
            proto.op_type if proto.domain in STANDARD_DOMAINS else f"{proto.domain}::{proto.op_type}",
            proto.name,
            {attribute.name: helper.get_attribute_value(attribute) for attribute in plain},
            [tensor(name) for name in (*proto.input, *_outer_names(proto))],
            [tensor(name) for name in proto.output],
        )
        self.origins[id(node)] = proto
        return node

    def export(
        self,
        nodes: Sequence[gs.Node],
        inputs: Sequence[gs.Tensor],
        outputs: Sequence[gs.Tensor],
        *,
        unread_initializers: Iterable[str] = (),
        renamed_outputs: Mapping[str, str] | None = None,
        keep_shapes: bool = True,
    ) -> Model:
        """A model of `nodes`, which are in running order, with the initializers that they read."""
        proto = copied(self._empty_model)
        graph = proto.graph
        for node in nodes:
            self._add_node(graph, node, renamed_outputs or {})

        domains = {node.domain for node in graph.node} - {*STANDARD_DOMAINS, *(x.domain for x in proto.opset_import)}
        proto.opset_import.extend(helper.make_opsetid(domain, 1) for domain in sorted(domains))

        read = {tensor.name: tensor for node in nodes for tensor in node.inputs}
        read |= {tensor.name: tensor for tensor in outputs}
        constants = {name: tensor for name, tensor in read.items() if isinstance(tensor, gs.Constant)}
        kept = self._initializers.select({*read, *unread_initializers} - constants.keys())
        blobs = {tensor.name: self._source.blobs[tensor.name] for tensor in kept if tensor.name in self._source.blobs}
        graph.initializer.extend(kept)
        graph.initializer.extend(_initializer(constant, blobs) for constant in constants.values())

        graph.input.extend(self._input_declarations(inputs, graph.initializer))
        graph.output.extend(map(self._declaration, outputs))
        if keep_shapes:
            computed = {name for node in graph.node for name in node.output}
            graph.value_info.extend(self._value_infos.select({*computed, *(t.name for t in graph.initializer)}))
        else:
            _clear_shapes_in_bodies(graph)
        return Model(proto, blobs)

    @cached_property
    def _empty_model(self) -> onnx.ModelProto:
        """The source with its metadata, opsets and functions, but with nothing in its graph."""
        proto = copied(self._source.proto)
        for field in ("node", "initializer", "input", "output", "value_info"):
            proto.graph.ClearField(field)
        return proto

    def _add_node(self, graph: onnx.GraphProto, node: gs.Node, renamed_outputs: Mapping[str, str]) -> None:
        inputs = [tensor.name for tensor in node.inputs]
        outputs = [renamed_outputs.get(tensor.name, tensor.name) for tensor in node.outputs]
        if id(node) not in self.origins:
            domain, _, op = node.op.rpartition("::")
            graph.node.append(helper.make_node(op, inputs, outputs, node.name, domain=domain or None, **node.attrs))
            return
        proto = graph.node.add()
        proto.CopyFrom(self.origins[id(node)])
        outer = _outer_names(proto)
        own_count = len(inputs) - len(outer)
        proto.input[:] = inputs[:own_count]
        proto.output[:] = outputs
        if proto.name != node.name:
            proto.name = node.name
        if outer:
            new_names = dict(zip(outer, inputs[own_count:], strict=True))
            for inner in nested_nodes(proto):
                inner.input[:] = [new_names.get(name, name) for name in inner.input]

    def _input_declarations(
        self, inputs: Sequence[gs.Tensor], initializers: Iterable[onnx.TensorProto]
    ) -> list[onnx.ValueInfoProto]:
        """The source's inputs keep their order, and new ones follow them."""
        values = [self._declaration(tensor) for tensor in inputs]
        for tensor in initializers:
            if tensor.name in self.optional_inputs:
                values.append(self.declarations[tensor.name])
            elif self._source.proto.ir_version < 4:  # these versions list every initializer as an input
                values.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))
        positions = self._inputs.positions
        return sorted(values, key=lambda value: positions.get(value.name, len(positions)))

    def _declaration(self, tensor: gs.Tensor) -> onnx.ValueInfoProto:
        if tensor.dtype is None:  # ONNX Runtime infers the type of an undeclared output
            return self.declarations.get(tensor.name) or onnx.ValueInfoProto(name=tensor.name)
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
        return helper.make_tensor_value_info(tensor.name, element_type, tensor.shape)


class _ByName(Generic[Entry]):
    """Looks up some entries of a list in the source graph without going through the whole list."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._entries: Sequence[Entry] = entries
        self.positions = {entry.name: position for position, entry in enumerate(entries)}

    def select(self, names: set[str]) -> list[Entry]:
        """The entries that have these names, in the source's order."""
        positions = sorted(self.positions[name] for name in names if name in self.positions)
        return [self._entries[position] for position in positions]


def _outer_names(node: onnx.NodeProto) -> list[str]:
    """The tensors of the enclosing graph that a node's bodies read, sorted by name."""
    names: set[str] = set()
    for body in subgraphs(node):
        defined = {value.name for value in (*body.input, *body.initializer)}
        defined.update(name for inner in body.node for name in inner.output)
        read = {value.name for value in body.output}
        read.update(name for inner in body.node for name in (*inner.input, *_outer_names(inner)))
        names |= read - defined - {""}
    return sorted(names)


def _clear_shapes_in_bodies(graph: onnx.GraphProto) -> None:
    for node in graph.node:
        for body in subgraphs(node):
            body.ClearField("value_info")
            _clear_shapes_in_bodies(body)


def _initializer(constant: gs.Constant, blobs: dict[str, Array]) -> onnx.TensorProto:
    """The stored form of a new constant. The bytes of a large one are added to `blobs`."""
    values = constant.values
    if values.nbytes < LARGE:
        return numpy_helper.from_array(values, constant.name)
    header = onnx.TensorProto(name=constant.name, dims=values.shape)
    header.data_type = helper.np_dtype_to_tensor_dtype(values.dtype)
    set_external_data(header, constant.name, values.nbytes)
    blobs[constant.name] = values.reshape(-1).view(np.uint8)
    return header
