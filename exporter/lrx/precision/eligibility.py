"""Which layers lrx can round, and which of those can compute in int8."""

from collections.abc import Sequence

import numpy as np

from lrx.core.tensors import Feeds
from lrx.evaluate.shapes import measure_shapes
from lrx.graph.editor import GraphEditor
from lrx.graph.layers import Layer
from lrx.graph.model import Model
from lrx.passes.qdq_activations import after_rectifier


def fit_skip_reason(layer: Layer) -> str | None:
    """Why the layer's weights cannot be rescaled and fitted on their own, or None."""
    if layer.weight is None or (layer.skip_reason and layer.attrs.get("group", 1) == 1):
        return layer.skip_reason
    if layer.op == "ConvTranspose":
        return "it is a transposed convolution"
    if layer.weight.dtype != np.float32:
        return f"it computes in {layer.weight.dtype}"
    if layer.shared:
        return "its weights are shared with another node"
    if layer.bias is None:
        return "its bias is computed, or differs from row to row"
    if layer.attrs.get("transA") or layer.attrs.get("alpha", 1) != 1 or layer.attrs.get("beta", 1) != 1:
        return "it scales or transposes its operands"
    return None


def gives_an_output(model: Model, layers: Sequence[Layer]) -> set[str]:
    """The names of the convolutions that end in an output of the model, which an integer kernel would round."""
    editor = GraphEditor(model)
    outputs = {spec.name for spec in model.outputs}
    ends = ((layer, after_rectifier(editor, editor.tensor(layer.output))) for layer in layers if not layer.linear)
    return {layer.name for layer, end in ends if end.name in outputs}


def bias_is_fusable(model: Model, layers: Sequence[Layer], feeds: Feeds) -> set[str]:
    """The outputs of the MatMuls that ONNX Runtime merges with a following Add: those of matrices or fixed shapes."""
    products = [layer.output for layer in layers if layer.op == "MatMul"]
    if model.fixed_batch or not products:
        return set(products)
    (shapes,) = measure_shapes(model, products, feeds)
    return {name for name in products if len(shapes[name]) <= 2}
