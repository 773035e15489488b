"""GraphEditor, through which every change to a model's nodes, inputs, outputs and initializers is made."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnx_graphsurgeon as gs
from onnx import helper

from lrx.core.errors import LrxError
from lrx.core.tensors import Array
from lrx.graph.model import OWN_PREFIX, Model, nested_nodes, subgraphs
from lrx.graph.names import UniqueNames
from lrx.graph.round_trip import RoundTrip
from lrx.graph.traversal import upstream

_AXES_BECAME_AN_INPUT = {"ReduceSum": 13, "Unsqueeze": 13, "ReduceMean": 18, "ReduceMax": 18, "ReduceMin": 18}


class GraphEditor:
    """A model being edited, as a graphsurgeon `graph`. `finish` returns the result, and the source never changes.

    A tensor of the source is a gs.Variable even if it is stored (`graph.constants` reads its values), while a new
    stored tensor is a gs.Constant. An If, Loop or Scan lists the outer tensors that its bodies read as extra inputs.
    """

    def __init__(self, source: Model) -> None:
        graph = source.proto.graph
        self.source = source
        self.tensors: dict[str, gs.Tensor] = {}  # by their names in the source
        self._round_trip = RoundTrip(source)
        self._source_nodes = [self._round_trip.import_node(node, self.tensor) for node in graph.node]
        self.graph = gs.Graph(
            nodes=self._source_nodes,
            inputs=[self.tensor(value.name) for value in source.input_declarations],
            outputs=[self.tensor(value.name) for value in graph.output],
            opset=source.opset,
        )
        used = {id(node) for node in upstream(self.graph.outputs)}
        self._unused_nodes = [node for node in self._source_nodes if id(node) not in used]
        self._unread_initializers = source.initializers.keys() - self.tensors.keys()

    @classmethod
    def blank(cls) -> "GraphEditor":
        """An editor of a model that has nothing in it yet."""
        opsets = [helper.make_opsetid("", 18)]
        return cls(Model(helper.make_model(onnx.GraphProto(name="lrx"), ir_version=9, opset_imports=opsets), {}))

    # Looking things up

    def tensor(self, name: str) -> gs.Tensor:
        """The tensor that has this name in the source."""
        if not name:
            return gs.Variable.empty()
        if name not in self.tensors:
            self.tensors[name] = gs.Variable(name)
        return self.tensors[name]

    def origin(self, node: gs.Node) -> onnx.NodeProto:
        """The source's form of a node that came from it."""
        return self._round_trip.origins[id(node)]

    # Names

    def unique(self, wanted: str) -> str:
        """Take the name `wanted`, or the first of `wanted_2`, `wanted_3` and so on that is free."""
        return self._names.take(wanted)

    def free_name(self, name: str) -> None:
        """Let a new node or stored tensor take the name of one that this edit removes."""
        if not (name in self.tensors and self.tensors[name].inputs):  # a computed tensor keeps its name
            self._names.free(name)

    def reserve_output_name(self, name: str) -> None:
        """Make `name` available for a new output, by renaming any computed tensor that has it."""
        if name in self.tensors and not self.tensors[name].inputs:
            raise LrxError(f"The model has an input or weight called {name}, which lrx needs as an output's name.")
        if name in self.tensors:
            self.tensors[name].name = self.unique(name)

    # Adding tensors and nodes

    def constant(self, name: str, values: Array) -> gs.Constant:
        """A new stored tensor."""
        return gs.Constant(self.unique(name), np.asarray(values, order="C"))

    def variable(self, name: str, dtype: Any = None, shape: Sequence[int | str | None] | None = None) -> gs.Variable:
        """A new tensor, to be made an input of the model or an output of a node."""
        return gs.Variable(self.unique(name), dtype, shape)

    def op(self, op: str, *inputs: gs.Tensor | Array | list[int], name: str = "", **attrs: Any) -> gs.Variable:
        """Add a node and return its output. An array among the inputs is stored, and a list is stored as int64.

        An operator of another domain than ONNX's own is written as "domain::name".
        """
        name = self.unique(name or f"{OWN_PREFIX}{op}_{len(self.graph.nodes)}")
        arrays = (np.array(x, np.int64) if isinstance(x, list) else x for x in inputs)
        tensors = [x if isinstance(x, gs.Tensor) else self.constant(f"{name}.constant", x) for x in arrays]
        output = self.variable(f"{name}.output")
        self.graph.nodes.append(gs.Node(op, name, attrs, tensors, [output]))
        return output

    def op_outputs(
        self, count: int, op: str, *inputs: gs.Tensor | Array | list[int], **attrs: Any
    ) -> list[gs.Variable]:
        """Add a node that has `count` outputs, and return them."""
        first = self.op(op, *inputs, **attrs)
        outputs = [first, *(self.variable(f"{first.name}{index}") for index in range(1, count))]
        first.inputs[0].outputs = outputs
        return outputs

    def split(self, x: gs.Variable, sizes: list[int], axis: int) -> list[gs.Variable]:
        """Cut `x` into parts of these sizes, in the way that the model's opset requires."""
        if len(sizes) == 1:
            return [x]
        if self.graph.opset >= 13:
            return self.op_outputs(len(sizes), "Split", x, sizes, axis=axis)
        return self.op_outputs(len(sizes), "Split", x, split=sizes, axis=axis)

    def along(self, op: str, x: gs.Tensor, axes: list[int], **attrs: Any) -> gs.Variable:
        """Add an operator that takes axes, as an input or as an attribute, whichever the model's opset requires."""
        if self.graph.opset >= _AXES_BECAME_AN_INPUT[op]:
            return self.op(op, x, axes, **attrs)
        return self.op(op, x, axes=axes, **attrs)

    def cast(self, x: gs.Tensor, dtype: Any) -> gs.Variable:
        """Add a Cast to a NumPy type."""
        return self.op("Cast", x, to=int(helper.np_dtype_to_tensor_dtype(np.dtype(dtype))))

    def duplicate(self, node: gs.Node, renamed: Mapping[str, gs.Tensor]) -> None:
        """Add a copy of a source node, which reads and writes the `renamed` tensors in place of its own."""
        inputs = [renamed.get(tensor.name, tensor) for tensor in node.inputs]
        outputs = [renamed.get(tensor.name, tensor) for tensor in node.outputs]
        copy = gs.Node(node.op, self.unique(node.name or node.op), dict(node.attrs), inputs, outputs)
        self._round_trip.origins[id(copy)] = self.origin(node)
        self.graph.nodes.append(copy)

    # Changing connections

    def replace(self, old: gs.Tensor, new: gs.Variable) -> None:
        """Let the node that computes `new` compute `old` instead, so that `old` keeps its name and its readers."""
        producer = new.inputs[0]
        old.inputs.clear()
        producer.outputs = [old]

    def redirect(self, old: gs.Tensor, new: gs.Tensor) -> None:
        """Let every node that reads `old` read `new` instead."""
        for reader in list(old.outputs):
            reader.inputs = [new if tensor is old else tensor for tensor in reader.inputs]

    def detach(self, tensor: gs.Tensor) -> None:
        """Disconnect `tensor` from the node that computes it, which may still be needed for its other outputs."""
        for producer in list(tensor.inputs):
            producer.outputs = [self.variable("unused") if each is tensor else each for each in producer.outputs]

    def store(self, values: Mapping[str, Array]) -> None:
        """Turn the named inputs or computed tensors into stored tensors with these values and the same names.

        Storing a name again changes only its values, and does not affect models that `finish` has already returned.
        """
        for name, array in values.items():
            tensor = self.tensor(name)
            if isinstance(tensor, gs.Constant):
                tensor.values = np.asarray(array, order="C")
            else:
                self.tensors[name] = gs.Constant(name, np.asarray(array, order="C"))
                self.detach(tensor)
                self.redirect(tensor, self.tensors[name])
        self.graph.inputs = [tensor for tensor in self.graph.inputs if tensor.name not in values]

    # Changing the model's inputs and outputs

    def replace_input(self, name: str, dtype: Any, shape: Sequence[int | str | None] | None) -> gs.Variable:
        """Declare the input `name` anew, and return the new tensor.

        `tensor(name)` is still the old tensor, with its readers. The caller must compute it, using `replace`.
        """
        old = self.tensor(name)
        old.name = self.unique(f"{OWN_PREFIX}{name}")
        new = gs.Variable(name, dtype, shape)
        self.graph.inputs = [new if tensor is old else tensor for tensor in self.graph.inputs]
        return new

    def remove_optional_input(self, name: str) -> None:
        """Stop listing the initializer `name` as an input, so that callers can no longer override it."""
        self._round_trip.optional_inputs.discard(name)

    def make_axis_dynamic(self, name: str, axis: int, axis_name: str) -> None:
        """Declare that one axis of a source input or output may have any size."""
        declaration = deepcopy(self._round_trip.declarations[name])
        declaration.type.tensor_type.shape.dim[axis].dim_param = axis_name
        self._round_trip.declarations[name] = declaration

    # Getting the result

    def finish(self, *, prune: bool = False, keep_shapes: bool = True) -> Model:
        """The edited model, without the nodes and weights that the edit made unused.

        `prune` also drops those that were unused in the source. `keep_shapes` keeps the shapes that the source records
        for its inner tensors, so an edit that changes the batch size must turn it off.
        """
        unused = [] if prune else [output for node in self._unused_nodes for output in node.outputs]
        return self._round_trip.export(
            upstream([*self.graph.outputs, *unused], order=self.graph.nodes),
            self.graph.inputs,
            self.graph.outputs,
            unread_initializers=() if prune else self._unread_initializers,
            keep_shapes=keep_shapes,
        )

    def finish_part(self, nodes: Sequence[gs.Node], inputs: Sequence[gs.Tensor], outputs: Sequence[gs.Tensor]) -> Model:
        """A model of only `nodes`, which are in running order. The graph stays as it is, ready for further parts."""
        fed = {tensor.name for tensor in inputs}
        # A node that is needed for one of its outputs may have another that is now an input.
        clashing = [tensor.name for node in nodes for tensor in node.outputs if tensor.name in fed]
        renamed = {name: self.unique(f"{name}.unused") for name in clashing}
        return self._round_trip.export(nodes, inputs, outputs, renamed_outputs=renamed)

    @cached_property
    def _names(self) -> UniqueNames:
        """The names in use. ONNX does not let a body reuse a tensor name of the graph around it, so its names count."""
        graph = self.source.proto.graph
        inner_nodes = [inner for node in graph.node for inner in nested_nodes(node)]
        bodies = [body for node in (*graph.node, *inner_nodes) for body in subgraphs(node)]
        taken = {*self.tensors, *self.source.initializers}
        taken.update(entry.name for entry in (*graph.node, *graph.value_info))
        taken.update(name for node in inner_nodes for name in node.output)
        taken.update(value.name for body in bodies for value in (*body.input, *body.initializer))
        return UniqueNames(taken)
