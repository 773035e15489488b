"""The one graphsurgeon round trip: Model -> GraphEditor -> Model.

graphsurgeon's own importer and exporter lose metadata, copy outer weights into If and Loop bodies, and corrupt
packed tensors. So a GraphEditor gives graphsurgeon the wiring alone. Every node, tensor and declaration that a pass
leaves alone is copied back from the source, byte for byte.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx import helper, numpy_helper

from lrx.core.errors import LrxError
from lrx.core.tensors import Array
from lrx.graph.model import (
    LARGE,
    OWN_PREFIX,
    STANDARD_DOMAINS,
    Model,
    copied,
    nested_nodes,
    set_external_data,
    subgraphs,
)

_AXES_BECAME_AN_INPUT = {"ReduceSum": 13, "Unsqueeze": 13, "ReduceMean": 18}  # in this opset


class GraphEditor:
    """A model being edited. The source is never changed.

    A source tensor is a gs.Variable whether or not it is stored (see `graph.constants`); a new one is a gs.Constant.
    A node with bodies lists the outer tensors that they read as extra inputs, which keeps those alive.
    """

    def __init__(self, source: Model) -> None:
        graph = source.proto.graph
        self.source = source
        self.tensors: dict[str, gs.Tensor] = {}
        self._origins: dict[int, onnx.NodeProto] = {}
        self._imported = [self._import(node) for node in graph.node]
        self.graph = gs.Graph(
            nodes=self._imported,
            inputs=[self.tensor(v.name) for v in graph.input if v.name not in source.initializers],
            outputs=[self.tensor(v.name) for v in graph.output],
            opset=source.opset,
        )
        inner = [inner for node in graph.node for inner in nested_nodes(node)]
        bodies = [body for node in (*graph.node, *inner) for body in subgraphs(node)]
        self._taken = {*self.tensors, *source.initializers, *(v.name for v in graph.value_info)}
        self._taken |= {node.name for node in graph.node} | {name for node in inner for name in node.output}
        self._taken |= {value.name for body in bodies for value in (*body.input, *body.initializer)}
        used = {id(node) for node in upstream(self.graph.outputs)}
        self._idle_nodes = [node for node in self._imported if id(node) not in used]
        self._idle_tensors = {name for name in source.initializers if name not in self.tensors}

    @classmethod
    def blank(cls) -> "GraphEditor":
        return cls(
            Model(
                helper.make_model(
                    onnx.GraphProto(name="lrx"), ir_version=9, opset_imports=[helper.make_opsetid("", 18)]
                ),
                {},
            )
        )

    def tensor(self, name: str) -> gs.Tensor:
        if not name:
            return gs.Variable.empty()
        if name not in self.tensors:
            self.tensors[name] = gs.Variable(name)
        return self.tensors[name]

    def origin(self, node: gs.Node) -> onnx.NodeProto:
        """The source's form of a node that came from it."""
        return self._origins[id(node)]

    def unique(self, wanted: str) -> str:
        name, count = wanted, 1
        while name in self._taken:
            count += 1
            name = f"{wanted}_{count}"
        self._taken.add(name)
        return name

    def free_name(self, name: str, *, unless: bool = False) -> None:
        """Free the name of a node or a stored tensor that the edit removes, for the one that takes its place."""
        if not unless and not (name in self.tensors and self.tensors[name].inputs):
            self._taken.discard(name)

    def reserve_output_name(self, name: str) -> None:
        """Free `name` for a new output, by renaming the computed tensor that has it."""
        if name in self.tensors and not self.tensors[name].inputs:
            raise LrxError(f"The model has an input or weight called {name}, which lrx needs as an output's name.")
        if name in self.tensors:
            self.tensors[name].name = self.unique(name)

    def constant(self, name: str, values: Array) -> gs.Constant:
        return gs.Constant(self.unique(name), np.asarray(values, order="C"))

    def variable(self, name: str, dtype: Any = None, shape: Sequence[int | str | None] | None = None) -> gs.Variable:
        return gs.Variable(self.unique(name), dtype, shape)

    def op(self, op: str, *inputs: gs.Tensor | Array | list[int], name: str = "", **attrs: Any) -> gs.Variable:
        """Add a node and return its output. An array among the inputs is stored; a list is stored as int64."""
        name = self.unique(name or f"{OWN_PREFIX}{op}_{len(self.graph.nodes)}")
        arrays = (np.array(x, np.int64) if isinstance(x, list) else x for x in inputs)
        tensors = [x if isinstance(x, gs.Tensor) else self.constant(f"{name}.constant", x) for x in arrays]
        output = self.variable(f"{name}.output")
        self.graph.nodes.append(gs.Node(op, name, attrs, tensors, [output]))
        return output

    def along(self, op: str, x: gs.Tensor, axes: list[int], **attrs: Any) -> gs.Variable:
        """Add an operator that takes axes, spelled as the model's opset wants."""
        if self.graph.opset >= _AXES_BECAME_AN_INPUT[op]:
            return self.op(op, x, axes, **attrs)
        return self.op(op, x, axes=axes, **attrs)

    def cast(self, x: gs.Tensor, dtype: Any) -> gs.Variable:
        return self.op("Cast", x, to=int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype))))

    def replace(self, old: gs.Tensor, new: gs.Variable) -> None:
        """Let the node that makes `new` make `old` instead, so that names and readers stay as they are."""
        maker = new.inputs[0]
        old.inputs.clear()
        maker.outputs = [old]

    def duplicate(self, node: gs.Node, renamed: Mapping[str, gs.Tensor]) -> None:
        """Add a copy of a source node, which reads and makes the `renamed` tensors in place of its own."""
        inputs, outputs = ([renamed.get(t.name, t) for t in side] for side in (node.inputs, node.outputs))
        copy = gs.Node(node.op, self.unique(node.name or node.op), dict(node.attrs), inputs, outputs)
        self._origins[id(copy)] = self.origin(node)
        self.graph.nodes.append(copy)

    def finish(self, *, prune: bool = False, keep_shapes: bool = True) -> Model:
        """The edited model, without what the edit made unused.

        `prune` also drops what was unused before. An edit that changes the batch size inside the graph must not
        `keep_shapes`, the source's record of its tensors' shapes.
        """
        idle = [] if prune else [output for node in self._idle_nodes for output in node.outputs]
        nodes = upstream([*self.graph.outputs, *idle], order=self.graph.nodes)
        read = {t.name: t for t in (*(t for node in nodes for t in node.inputs), *self.graph.outputs)}
        proto = copied(self.source.proto)
        for field in ("node", "initializer", "input", "output", "value_info"):
            proto.graph.ClearField(field)
        proto.graph.node.extend(self._export(node) for node in nodes)
        kept = {name for name, tensor in read.items() if not isinstance(tensor, gs.Constant)}
        kept |= set() if prune else self._idle_tensors
        proto.graph.initializer.extend(t for name, t in self.source.initializers.items() if name in kept)
        blobs = {name: blob for name, blob in self.source.blobs.items() if name in kept}
        for tensor in read.values():
            if isinstance(tensor, gs.Constant):
                proto.graph.initializer.append(_store(tensor, blobs))
        self._declare(proto, {output.name for node in nodes for output in node.outputs} if keep_shapes else set())
        return Model(proto, blobs)

    def _import(self, proto: onnx.NodeProto) -> gs.Node:
        plain = [a for a in proto.attribute if not (a.HasField("g") or a.graphs or a.ref_attr_name)]
        node = gs.Node(
            proto.op_type if proto.domain in STANDARD_DOMAINS else f"{proto.domain}::{proto.op_type}",
            proto.name,
            {attribute.name: helper.get_attribute_value(attribute) for attribute in plain},
            [self.tensor(name) for name in (*proto.input, *sorted(_captured(proto)))],
            [self.tensor(name) for name in proto.output],
        )
        self._origins[id(node)] = proto
        return node

    def _export(self, node: gs.Node) -> onnx.NodeProto:
        inputs, outputs = [t.name for t in node.inputs], [t.name for t in node.outputs]
        if id(node) not in self._origins:
            return helper.make_node(node.op, inputs, outputs, node.name, **node.attrs)
        proto = onnx.NodeProto()
        proto.CopyFrom(self.origin(node))
        captured = sorted(_captured(proto))
        direct = len(inputs) - len(captured)
        proto.input[:], proto.output[:] = inputs[:direct], outputs
        if proto.name != node.name:
            proto.name = node.name
        _rename_captured(proto, dict(zip(captured, inputs[direct:], strict=True)))
        return proto

    def _declare(self, proto: onnx.ModelProto, made: set[str]) -> None:
        old, new = self.source.proto.graph, proto.graph
        declared = {value.name: value for value in (*old.output, *old.input)}
        stored = {tensor.name: tensor for tensor in new.initializer}

        def declaration(tensor: gs.Variable) -> onnx.ValueInfoProto:
            if tensor.dtype is None:  # ONNX Runtime infers the type of an undeclared output
                return declared.get(tensor.name) or onnx.ValueInfoProto(name=tensor.name)
            kind = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
            return helper.make_tensor_value_info(tensor.name, kind, tensor.shape)

        inputs = [*map(declaration, self.graph.inputs), *(value for value in old.input if value.name in stored)]
        if proto.ir_version < 4:  # these versions list every initializer as an input
            fresh = (t for t in stored.values() if t.name not in declared)
            inputs += [helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in fresh]
        place = {value.name: index for index, value in enumerate(old.input)}
        new.input.extend(sorted(inputs, key=lambda value: place.get(value.name, len(place))))
        new.output.extend(map(declaration, self.graph.outputs))
        new.value_info.extend(value for value in old.value_info if value.name in made or value.name in stored)


def upstream(tensors: Iterable[gs.Tensor], order: Sequence[gs.Node] | None = None) -> list[gs.Node]:
    """The nodes needed to compute `tensors`, producers first, and otherwise in `order` if that is given."""
    needed = _producers_first([node for tensor in tensors for node in tensor.inputs])
    if order is None:
        return needed
    wanted = set(map(id, needed))
    return _producers_first([node for node in order if id(node) in wanted])


def _producers_first(roots: list[gs.Node]) -> list[gs.Node]:
    """A depth-first sort without recursion, which deep networks would exhaust."""
    done: dict[int, gs.Node] = {}
    opened: set[int] = set()
    stack = [(node, False) for node in reversed(roots)]
    while stack:
        node, ready = stack.pop()
        if ready:
            done[id(node)] = node
        elif id(node) not in opened:
            opened.add(id(node))
            stack.append((node, True))
            stack.extend((maker, False) for tensor in reversed(node.inputs) for maker in tensor.inputs)
        elif id(node) not in done:
            raise LrxError(f"The graph has a cycle through {node.name or node.op}, so it is not valid ONNX.")
    return list(done.values())


def _captured(node: onnx.NodeProto) -> set[str]:
    """The outer tensors that a node's bodies read."""
    names: set[str] = set()
    for body in subgraphs(node):
        own = {v.name for v in (*body.input, *body.initializer)} | {name for n in body.node for name in n.output}
        read = {name for n in body.node for name in (*n.input, *_captured(n))} | {v.name for v in body.output}
        names |= read - own - {""}
    return names


def _rename_captured(node: onnx.NodeProto, names: dict[str, str]) -> None:
    for inner in nested_nodes(node):
        inner.input[:] = [names.get(name, name) for name in inner.input]


def _store(tensor: gs.Constant, blobs: dict[str, Array]) -> onnx.TensorProto:
    values = tensor.values
    if values.nbytes < LARGE:
        return numpy_helper.from_array(values, tensor.name)
    header = onnx.TensorProto(name=tensor.name, dims=values.shape)
    header.data_type = helper.np_dtype_to_tensor_dtype(values.dtype)
    set_external_data(header, tensor.name, values.nbytes)
    blobs[tensor.name] = values.reshape(-1).view(np.uint8)
    return header
