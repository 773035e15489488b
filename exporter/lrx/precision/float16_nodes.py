"""Which nodes may compute in float16, judging by the graph and by the largest values that they meet."""

from collections.abc import Collection, Sequence

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.tensors import Feeds
from lrx.graph.constants import Weight, dependents, weight
from lrx.graph.editor import GraphEditor
from lrx.graph.model import Model
from lrx.graph.shape_inference import element_types
from lrx.runtime.context import Context
from lrx.runtime.session import Session

HEADROOM = 8  # other inputs may give values this many times those of the calibration data
LARGEST = float(np.finfo(np.float16).max)

_PRODUCTS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "Attention", "LSTM", "GRU", "RNN"}
_NORMS = {"BatchNormalization", "LayerNormalization", "InstanceNormalization", "RMSNormalization"}
_PASSING = {  # a huge value that enters one of these may leave it too
    *("Identity", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Tile", "Concat", "Split"),
    *("Slice", "Gather", "Pad", "Resize", "DepthToSpace", "SpaceToDepth", "Where", "Add", "Sub", "Mul", "Sum", "Neg"),
}
# Exp, Log, Pow, Sqrt, sums along an axis and divisions by a computed value are missing on purpose. A small change of
# their input can take them out of range, so headroom does not make them safe.
_SAFE = {
    *_PRODUCTS,
    *_NORMS,
    *_PASSING,
    *("Relu", "LeakyRelu", "PRelu", "Elu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh", "Gelu", "Erf"),
    *("Softmax", "Div", "MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool", "ReduceMean", "ReduceMax"),
}


def suitable_nodes(model: Model) -> list[str]:
    """The float32 nodes whose operators are safe in float16, by their first outputs and in running order."""
    editor = GraphEditor(model)
    types = element_types(model)
    varying = dependents(editor, editor.graph.inputs)
    outputs = {spec.name for spec in model.outputs}

    def suitable(node: gs.Node) -> bool:
        output = node.outputs[0].name
        if node.op in _NORMS and (len(node.outputs) > 1 or output in outputs):  # MCBN knows a norm by its output
            return False
        if node.op not in _SAFE or (node.op == "Div" and node.inputs[1].name in varying):
            return False
        typed = all(tensor.name in types for tensor in (*node.inputs, *node.outputs) if tensor.name)
        return typed and any(types[x.name] == np.float32 and x.name in varying for x in node.outputs if x.name)

    return [node.outputs[0].name for node in editor.graph.nodes if suitable(node)]


def between_layers(model: Model, nodes: Collection[str]) -> list[str]:
    """Those of `nodes` that have weights, or lead from such a node to a product without leaving `nodes`.

    Elsewhere float16 would only add Casts. So scaling the inputs, a final Softmax and sums of shapes stay in float32.
    """
    editor = GraphEditor(model)
    allowed = set(nodes)
    reached: list[gs.Node] = []
    computed: set[str] = set()
    for node in editor.graph.nodes:
        follows = any(tensor.name in computed for tensor in node.inputs)
        if node.outputs[0].name in allowed and (follows or _reads_a_matrix(editor, node)):
            reached.append(node)
            computed.update(tensor.name for tensor in node.outputs if tensor.name)
    kept = []
    needed: set[str] = set()
    for node in reversed(reached):
        if node.op in _PRODUCTS or _reads_a_matrix(editor, node) or any(x.name in needed for x in node.outputs):
            kept.append(node.outputs[0].name)
            needed.update(tensor.name for tensor in node.inputs if tensor.name)
    return kept[::-1]


def overflowing(model: Model, nodes: Collection[str], batches: Sequence[Feeds], context: Context) -> set[str]:
    """Those of `nodes` that read or write a value too close to float16's largest."""
    editor = GraphEditor(model)
    types = element_types(model)
    allowed = set(nodes)
    touched = {
        node.outputs[0].name: [x.name for x in (*node.inputs, *node.outputs) if types.get(x.name) == np.float32]
        for node in editor.graph.nodes
        if node.outputs[0].name in allowed
    }
    huge = _beyond_the_headroom(model, {name for names in touched.values() for name in names}, batches, context)
    huge |= _reached_by_huge_constants(editor)
    return {node for node, names in touched.items() if huge.intersection(names)}


def _reads_a_matrix(editor: GraphEditor, node: gs.Node) -> bool:
    operands = node.inputs if node.op in _PRODUCTS else node.inputs[:1] if node.op == "Gather" else []
    stored = (weight(editor, tensor) for tensor in operands if tensor.name)
    return any(isinstance(each, Weight) and each.values.ndim > 1 for each in stored)


def _beyond_the_headroom(model: Model, tensors: set[str], batches: Sequence[Feeds], context: Context) -> set[str]:
    editor = GraphEditor(model)
    stored = {name: found for name in tensors if isinstance(found := weight(editor, editor.tensor(name)), Weight)}
    peaks = {name: float(np.abs(found.values).max(initial=0)) for name, found in stored.items()}
    if names := sorted(tensors - stored.keys()):
        sizes = (editor.op("Abs", editor.tensor(name)) for name in names)
        editor.graph.outputs = [editor.op("ReduceMax", size, keepdims=0) for size in sizes]
        session = Session(editor.finish(prune=True), context.device)
        runs = [list(session.run(batch).values()) for batch in context.progress.track(batches, "Measuring ranges")]
        peaks |= zip(names, np.max(runs, axis=0).tolist(), strict=True)
    return {name for name, peak in peaks.items() if not peak * HEADROOM <= LARGEST}


def _reached_by_huge_constants(editor: GraphEditor) -> set[str]:
    """Such as an attention mask, which is all zeros if no calibration input happens to be padded."""
    huge: set[str] = set()
    for node in editor.graph.nodes:
        stored = (weight(editor, x) for x in node.inputs if x.name and node.op in ("Mul", "Where", "Expand", "Pad"))
        numbers = [each.values for each in stored if isinstance(each, Weight) and each.values.size == 1]
        if node.op == "ConstantOfShape" and "value" in node.attrs:
            numbers.append(editor.source.values(node.attrs["value"]))
        passed_on = node.op in (*_PASSING, "Cast") and any(tensor.name in huge for tensor in node.inputs)
        if passed_on or any(abs(number.item()) > LARGEST for number in numbers):
            huge.update(tensor.name for tensor in node.outputs if tensor.name)
    return huge
