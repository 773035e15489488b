"""Letting the scales and biases of int8 layers differ from draw to draw, while their weights stay the same."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lrx.core.tensors import Array, Feeds
from lrx.graph.editor import GraphEditor
from lrx.graph.model import Model
from lrx.passes.qdq_weights import RoundedLayer, bias_steps
from lrx.passes.unrolling import DrawTemplate


@dataclass(frozen=True, eq=False)
class DrawnLayer:
    """A convolution or Gemm that computes in int8, with a BatchNorm folded into it."""

    rounded: RoundedLayer
    factors: Array  # [draws, outputs]: multiply the scales of its weights
    biases: Array  # [draws, outputs]


def with_drawn_scales(model: Model, layers: Sequence[DrawnLayer]) -> DrawTemplate:
    """`model` comes from `with_rounded_layers`, so a layer reads its weights and bias through DequantizeLinear."""
    editor = GraphEditor(model)
    feeds: Feeds = {}
    for drawn in layers:
        layer = drawn.rounded.layer
        assert drawn.rounded.input_scale is not None
        weights, bias = (tensor.inputs[0] for tensor in editor.tensor(layer.output).inputs[0].inputs[1:])
        scales = (drawn.factors * drawn.rounded.kernel.scale).astype(np.float32)
        steps, bias_scales = bias_steps(drawn.biases, drawn.rounded.input_scale, scales)
        for node, place, values in ((weights, 1, scales), (bias, 0, steps), (bias, 1, bias_scales)):
            fed = editor.variable(node.inputs[place].name, values.dtype, values.shape[1:])
            editor.graph.inputs.append(fed)
            node.inputs[place] = fed
            feeds[fed.name] = values
    return DrawTemplate(editor.finish(), feeds)
