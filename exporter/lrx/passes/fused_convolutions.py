"""A convolution, its bias, a residual sum and a ReLU as one FusedConv, which cuDNN runs in one call.

ONNX Runtime has this operator, but does not form it on CUDA by itself. It is for sessions, and never for a user's file.
"""

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.tensors import Feeds
from lrx.graph.editor import GraphEditor
from lrx.graph.epilogue import sole_reader
from lrx.graph.model import Model
from lrx.graph.shape_inference import inferred


def with_fused_convolutions(model: Model, feeds: Feeds) -> Model:
    """For inputs shaped as `feeds`. It is `model` itself if there is nothing to fuse."""
    known = inferred(model, feeds)
    editor = GraphEditor(model)
    fused = set()
    for node in [node for node in editor.graph.nodes if node.op == "Conv" and len(node.inputs) == 3]:
        output = node.outputs[0]
        if output.name not in known or known[output.name].dtype != np.float32:  # in float16 it would run on the CPU
            continue
        reader = sole_reader(editor, output)
        shortcut = _shortcut(reader, output, known)
        reader = sole_reader(editor, reader.outputs[0]) if reader and shortcut else reader
        if reader and reader.op == "Relu" and reader.outputs[0].name not in fused:
            result = reader.outputs[0]
            fused.add(result.name)
            inputs = [*node.inputs, *shortcut]
            editor.replace(result, editor.op("com.microsoft::FusedConv", *inputs, activation="Relu", **node.attrs))
    return editor.finish(prune=True) if fused else model


def _shortcut(reader: gs.Node | None, output: gs.Tensor, known: Feeds) -> list[gs.Tensor]:
    """What `reader` adds to `output`, if that has the same shape."""
    others = [x for x in reader.inputs if x is not output] if reader and reader.op == "Add" else []
    return [x for x in others if x.name in known and known[x.name].shape == known[output.name].shape]
