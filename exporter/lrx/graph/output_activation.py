"""Finding the activations, such as a Softmax, between a model's last trained layer and its output."""

import onnx_graphsurgeon as gs

from lrx.graph.constants import Weight, dependents, weight
from lrx.graph.editor import GraphEditor
from lrx.graph.model import Model

_RESHAPING = {"Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast"}
_LAYERS = {"Gemm", "MatMul", "Conv", "ConvTranspose"}
# These cannot bring a layer's outputs into a fixed range, or make them sum to one.
_PIECEWISE_LINEAR = {
    *_RESHAPING,
    *_LAYERS,
    *("Add", "Sub", "Sum", "Mean", "Mul", "Neg", "Relu", "LeakyRelu", "BatchNormalization", "Dropout"),
    *("Transpose", "Concat", "Slice", "Gather", "Split", "Resize", "Pad", "QuantizeLinear", "DequantizeLinear"),
    *("ReduceMean", "ReduceMax", "ReduceSum", "GlobalAveragePool", "GlobalMaxPool", "AveragePool", "MaxPool"),
}


def activation_node(tensor: gs.Tensor) -> gs.Node | None:
    """The Softmax or Sigmoid that makes `tensor`, if nothing but reshaping comes after it."""
    while tensor.inputs and tensor.inputs[0].op in _RESHAPING:
        tensor = tensor.inputs[0].inputs[0]
    return tensor.inputs[0] if tensor.inputs and tensor.inputs[0].op in ("Softmax", "Sigmoid") else None


def final_activation(model: Model, output: str) -> str | None:
    """The operator, Softmax or Sigmoid, that computes `output`, or None if it is neither."""
    node = activation_node(GraphEditor(model).tensor(output))
    return node.op if node else None


def closing_nonlinearities(model: Model, output: str) -> set[str]:
    """The kinds of nonlinear operator that lie between `output` and the last layers with weights of both signs."""
    editor = GraphEditor(model)
    varying = dependents(editor, editor.graph.inputs)
    found: set[str] = set()
    seen: set[int] = set()
    pending = list(editor.tensor(output).inputs)
    while pending:
        node = pending.pop()
        if id(node) in seen or node.op == "Shape" or _is_trained_layer(editor, node, varying):
            continue
        seen.add(id(node))
        divides_by_constant = node.op == "Div" and node.inputs[1].name not in varying
        if node.op not in _PIECEWISE_LINEAR and not divides_by_constant:
            found.add(node.op)
        elif node.op != "Reshape":
            pending += [producer for tensor in node.inputs if tensor.name in varying for producer in tensor.inputs]
        else:
            pending += node.inputs[0].inputs
    return found


def _is_trained_layer(editor: GraphEditor, node: gs.Node, varying: set[str]) -> bool:
    """A layer whose weights are all positive does not count, because it may only be averaging probabilities."""
    if node.op not in _LAYERS or node.inputs[1].name in varying:
        return False
    stored = weight(editor, node.inputs[1])
    return not isinstance(stored, Weight) or bool((stored.values[:64] < 0).any())
