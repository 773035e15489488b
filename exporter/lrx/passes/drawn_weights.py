"""One draw for a whole batch, folded into the convolutions' weights as the graph runs.

A BatchNorm that is scaled and shifted on its own takes two more trips through its layer's activations. Scaling the
weights instead takes a few kernels for the whole model, because weights with rows of one length are scaled together.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.tensors import Array, Feeds
from lrx.graph.editor import GraphEditor
from lrx.graph.epilogue import sole_reader
from lrx.graph.layers import Layer, Norm, find_layers
from lrx.passes.stacking import drawn_affine, looked_up


@dataclass(frozen=True, eq=False)
class _Fold:
    layer: Layer
    norm: Norm
    matrix: Array  # [outputs, features]
    scales: Array  # [draws, outputs]
    biases: Array


def draw_into_weights(editor: GraphEditor, norms: Sequence[Norm], bank: Feeds, draw: gs.Tensor) -> None:
    """Rewire a graph to run under the `draw` [1]. A norm that follows no convolution looks its statistics up."""
    convolutions = {x.output: x for x in find_layers(editor.source) if x.op == "Conv" and x.bias is not None}
    groups: defaultdict[object, list[_Fold]] = defaultdict(list)
    tables: list[Array] = []
    statistics: list[tuple[gs.Node, int]] = []
    for norm in norms:
        if norm.input in convolutions and sole_reader(editor, editor.tensor(norm.input)):
            fold = _fold(convolutions[norm.input], norm, bank)
            groups[fold.matrix.dtype, fold.matrix.shape[1]].append(fold)
            continue
        for index, key in zip((3, 4), norm.keys, strict=True):
            tables.append(bank[key].astype(norm.weights[index - 1].dtype))
            statistics.append((editor.tensor(norm.output).inputs[0], index))
    for group in groups.values():
        tables += [np.hstack([fold.scales for fold in group]), *(fold.biases for fold in group)]

    rows = (editor.op("Reshape", row, [-1]) for row in looked_up(editor, tables, draw))
    for node, index in statistics:
        node.inputs[index] = next(rows)
    for group in groups.values():
        scaled = editor.op("Mul", np.vstack([fold.matrix for fold in group]), editor.op("Reshape", next(rows), [-1, 1]))
        for fold, matrix in zip(group, editor.split(scaled, [len(x.matrix) for x in group], axis=0), strict=True):
            output = editor.tensor(fold.layer.output)
            node = output.inputs[0]
            node.inputs = [node.inputs[0], editor.op("Reshape", matrix, list(fold.layer.shape)), next(rows)]
            editor.replace(editor.tensor(fold.norm.output), output)


def _fold(layer: Layer, norm: Norm, bank: Feeds) -> _Fold:
    assert layer.weight is not None
    scales, shifts = drawn_affine(norm, bank)
    arrays = layer.kernel.reshape(layer.shape[0], -1), scales, scales * layer.bias + shifts
    return _Fold(layer, norm, *(array.astype(layer.weight.dtype, copy=False) for array in arrays))
