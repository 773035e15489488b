"""Fold each BatchNorm into the layer ahead of it: scale·(Wx + b) + offset = (scale·W)x + (scale·b + offset)."""

from collections.abc import Sequence

from lrx.graph.editor import GraphEditor
from lrx.graph.epilogue import norm_after
from lrx.graph.layers import Layer
from lrx.graph.model import Model
from lrx.passes.pairs import Factors, replace_layers


def fold_norms(model: Model, layers: Sequence[Layer]) -> Model:
    """Each of `layers` must have stored weights of its own and a stored bias, or none."""
    editor = GraphEditor(model)
    folded = []
    for layer in layers:
        output = editor.tensor(layer.output)
        norm = norm_after(editor, layer, output)
        if norm is None or layer.bias is None:
            continue
        scale, offset = norm.affine(*norm.parameters[2:])
        kernel = layer.kernel * scale.reshape(-1, *[1] * (len(layer.shape) - 1))
        folded.append(Factors(layer, (kernel,), shift=(scale - 1) * layer.bias + offset).at(norm.output))
        editor.replace(editor.tensor(norm.output), output)
    return replace_layers(editor.finish(), folded) if folded else model
