"""Changing the floating-point type in which nodes compute.

The model's inputs and outputs keep their names and types. A Cast goes wherever a tensor passes between a node that
changed and one that did not, once for each tensor.
"""

from collections.abc import Collection, Iterable
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs
from onnx import TensorProto, helper

from lrx.graph.constants import Weight, weight
from lrx.graph.editor import GraphEditor
from lrx.graph.model import LARGE, Model, subgraphs
from lrx.graph.shape_inference import element_types
from lrx.graph.traversal import upstream

_HALVES = (np.dtype(np.float16), helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16))
_ANY_INPUT_TYPE = ("Shape", "Size", "Cast")
_TYPE_ATTRIBUTES = {"dtype", "value", "output_dtype", "output_datatype"}


def to_float16(model: Model, nodes: Collection[str]) -> Model:
    """`nodes`, each named by its first output, compute in float16, and weights that only they read are stored so.

    The caller makes sure that their values fit: see `precision.float16`.
    """
    editor = GraphEditor(model)
    chosen = set(nodes)
    for node in reversed(upstream(editor.graph.outputs)):  # a weight may lie behind a Transpose
        output = node.outputs[0]
        if node.inputs and _only_read_by(editor, output, chosen) and isinstance(weight(editor, output), Weight):
            chosen.add(output.name)
    return _Conversion(editor, chosen, [np.dtype(np.float32)], np.float16).finish()


def to_float32(model: Model, *, keep_rounding: bool = False) -> Model:
    """What is stored or computed in float16 or bfloat16 becomes float32, outside If, Loop and Scan bodies.

    `keep_rounding` still rounds each node's result to its old type. The model then overflows and rounds on a CPU as it
    does on a GPU, where ONNX Runtime's CPU provider would quietly compute in float32.
    """
    types = element_types(model)
    if not any(dtype in _HALVES for dtype in types.values()):
        return model
    editor = GraphEditor(model)
    chosen = {
        node.outputs[0].name
        for node in editor.graph.nodes
        if "::" not in node.op and not _TYPE_ATTRIBUTES & node.attrs.keys() and not any(subgraphs(editor.origin(node)))
        if all(tensor.name in types for tensor in (*node.inputs, *node.outputs) if tensor.name)
    }
    return _Conversion(editor, chosen, _HALVES, np.float32, keep_rounding).finish()


def with_float16_weights(model: Model, names: Iterable[str]) -> Model:
    """These stored tensors take half the room. ONNX Runtime casts them back to float32 once, as it loads the file."""
    editor = GraphEditor(model)
    for name in names:
        stored = weight(editor, editor.tensor(name))
        assert isinstance(stored, Weight)
        readers = list(editor.tensor(name).outputs)
        editor.store({name: stored.values.astype(np.float16)})
        restored = editor.cast(editor.tensor(name), np.float32)
        for node in readers:
            node.inputs = [restored if each.name == name else each for each in node.inputs]
    return editor.finish(keep_shapes=False)


class _Conversion:
    """Lets the `chosen` nodes read and write the type `new` in place of the `old` ones."""

    def __init__(
        self, editor: GraphEditor, chosen: set[str], old: Collection[np.dtype[Any]], new: Any, rounding: bool = False
    ) -> None:
        self._editor = editor
        self._chosen = chosen
        self._types = {name: dtype for name, dtype in element_types(editor.source).items() if dtype in old}
        self._new = new
        self._rounding = rounding
        self._in_new: dict[str, gs.Tensor] = {}  # by a tensor's name in the source
        self._in_old: dict[str, gs.Tensor | None] = {}  # for the tensors that changed: their Cast back, once needed

    def finish(self) -> Model:
        editor = self._editor
        nodes = [(node, node.outputs[0].name in self._chosen) for node in editor.graph.nodes]
        owned = {name for name in self._types if _only_read_by(editor, editor.tensor(name), self._chosen)}
        for node, chosen in nodes:
            if chosen:
                self._convert(node, owned)
            elif node.op not in _ANY_INPUT_TYPE:
                node.inputs = [self._as_old(tensor) for tensor in node.inputs]
        return _without_idle_casts(editor.finish(keep_shapes=False))

    def _convert(self, node: gs.Node, owned: set[str]) -> None:
        values = 1 if node.op in ("Resize", "Upsample") else len(node.inputs)  # its scales are always float32
        node.inputs = [self._as_new(x, owned) if i < values else self._as_old(x) for i, x in enumerate(node.inputs)]
        outputs = [tensor for tensor in node.outputs if tensor.name in self._types]
        if outputs and node.op == "Cast":
            self._editor.replace(outputs[0], self._editor.cast(node.inputs[0], self._new))
        for tensor in outputs:
            self._convert_output(tensor)

    def _convert_output(self, tensor: gs.Tensor) -> None:
        editor = self._editor
        if not (self._rounding or any(tensor is output for output in editor.graph.outputs)):
            self._in_new[tensor.name] = tensor
            self._in_old[tensor.name] = None
            return
        producer = tensor.inputs[0]
        inner = editor.variable(f"{tensor.name}.{np.dtype(self._new)}")
        producer.outputs = [inner if each is tensor else each for each in producer.outputs]
        editor.replace(tensor, editor.cast(inner, self._types[tensor.name]))
        if not self._rounding:
            self._in_new[tensor.name] = inner

    def _as_new(self, tensor: gs.Tensor, owned: set[str]) -> gs.Tensor:
        name = tensor.name
        if name in self._types and name not in self._in_new:
            editor = self._editor
            stored = weight(editor, tensor) if not tensor.inputs or tensor.inputs[0].op == "Constant" else None
            if isinstance(stored, Weight) and name in owned:
                editor.store({name: stored.values.astype(self._new)})
                self._in_new[name] = editor.tensor(name)
            elif isinstance(stored, Weight) and stored.values.nbytes < LARGE:
                self._in_new[name] = editor.constant(name, stored.values.astype(self._new))
            else:
                self._in_new[name] = editor.cast(tensor, self._new)
        return self._in_new.get(name, tensor)

    def _as_old(self, tensor: gs.Tensor) -> gs.Tensor:
        if tensor.name in self._in_old and self._in_old[tensor.name] is None:
            self._in_old[tensor.name] = self._editor.cast(tensor, self._types[tensor.name])
        return self._in_old.get(tensor.name, tensor)


def _only_read_by(editor: GraphEditor, tensor: gs.Tensor, nodes: Collection[str]) -> bool:
    """Whether only those nodes read `tensor`, and all of them as values."""
    as_scales = any(node.op in ("Resize", "Upsample") and node.inputs[0] is not tensor for node in tensor.outputs)
    is_output = any(tensor is output for output in editor.graph.outputs)
    return not (as_scales or is_output) and all(node.outputs[0].name in nodes for node in tensor.outputs)


def _without_idle_casts(model: Model) -> Model:
    """Without the Casts of a float to the type that it already has."""
    types = element_types(model)
    editor = GraphEditor(model)
    outputs = {spec.name for spec in model.outputs}
    for node in editor.graph.nodes:
        if node.op != "Cast" or node.outputs[0].name in outputs:
            continue
        before, after = (types.get(tensor.name) for tensor in (node.inputs[0], node.outputs[0]))
        if before is not None and before.kind == "f" and after is not None and before == after:
            editor.redirect(node.outputs[0], node.inputs[0])
    return editor.finish()
