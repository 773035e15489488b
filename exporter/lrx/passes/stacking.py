"""Several draws in one run, stacked along the batch axis.

Each sampled BatchNorm becomes x·scale + shift, where every row looks all its scales and shifts up in one table of all
the draws. The table is stored in the graph, so a run needs only the draws' numbers.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.tensors import Array, Feeds
from lrx.graph.constants import dependents
from lrx.graph.editor import GraphEditor
from lrx.graph.layers import Norm
from lrx.graph.traversal import upstream


@dataclass(frozen=True)
class Layout:
    """How a model's tensors hold the batch."""

    rowwise: Collection[str]  # the tensors whose first axis is the batch
    shapes: Mapping[str, tuple[int, ...]]  # for a small batch
    dtypes: Mapping[str, np.dtype[Any]]  # of each norm's input, which need not be that of its parameters


def boundary(editor: GraphEditor, sampled: Sequence[str], layout: Layout) -> tuple[list[gs.Tensor], list[gs.Node]]:
    """Split a graph at the `sampled` tensors: what need be computed only once, and the nodes that run for each draw.

    Only a row-wise tensor can be repeated for each draw. Anything else, such as the batch size, is computed again.
    """
    varying = dependents(editor, editor.graph.inputs)
    repeated = dependents(editor, map(editor.tensor, sampled))
    crossing: dict[str, gs.Tensor] = {}
    nodes = []
    for node in reversed(upstream(editor.graph.outputs)):
        if any(tensor.name in repeated for tensor in node.outputs):
            nodes.append(node)
            for tensor in node.inputs:
                if tensor.name in varying and tensor.name not in repeated and tensor.name in layout.rowwise:
                    crossing[tensor.name] = tensor
                elif tensor.name in varying:
                    repeated.add(tensor.name)
    return [tensor for tensor in crossing.values() if not _remade(tensor, nodes)], nodes


def stack_draws(
    editor: GraphEditor, norms: Sequence[Norm], bank: Feeds, draws: gs.Tensor, passes: int, layout: Layout
) -> gs.Tensor:
    """Rewire a graph of one output to run each input under its `draws` [N, passes]. Returns [N, passes, ...]."""
    crossing, nodes = boundary(editor, [norm.output for norm in norms], layout)
    copies = {t.name: editor.op("Tile", t, [passes] + [1] * (len(layout.shapes[t.name]) - 1)) for t in crossing}
    for node in nodes:
        node.inputs = [copies.get(tensor.name, tensor) for tensor in node.inputs]
    by_row = editor.op("Reshape", editor.op("Transpose", draws), [-1])  # draw-major, as Tile lays the copies out
    draw_by_row(editor, norms, bank, by_row, layout)
    (output,) = editor.graph.outputs
    rank = len(layout.shapes[output.name])
    rest = editor.op("Slice", editor.op("Shape", output), [1], [rank])
    by_draw = editor.op("Reshape", output, editor.op("Concat", [passes, -1], rest, axis=0))
    return editor.op("Transpose", by_draw, perm=[1, 0, *range(2, rank + 1)])


def draw_by_row(editor: GraphEditor, norms: Sequence[Norm], bank: Feeds, draws: gs.Tensor, layout: Layout) -> None:
    """Rewire a graph to run each row of its batch under its own one of the `draws` [N]."""
    tables = [x.astype(layout.dtypes[norm.input]) for norm in norms for x in drawn_affine(norm, bank)]
    rows = looked_up(editor, tables, draws)
    for norm, *affine in zip(norms, rows[::2], rows[1::2], strict=True):
        output = editor.tensor(norm.output)
        x = output.inputs[0].inputs[0]
        if norm.input not in layout.rowwise:  # the batch was merged with what follows it, such as a video's frames
            share = editor.op("Div", editor.op("Slice", editor.op("Shape", x), [0], [1]), editor.op("Shape", draws))
            affine = [editor.op("Tile", each, editor.op("Concat", [1], share, axis=0)) for each in affine]
        shape = [-1, norm.channels, *[1] * (len(layout.shapes[norm.input]) - 2)]
        scale, shift = (editor.op("Reshape", each, shape) for each in affine)
        editor.replace(output, editor.op("Add", editor.op("Mul", x, scale), shift))


def looked_up(editor: GraphEditor, tables: Sequence[Array], draws: gs.Tensor) -> list[gs.Variable]:
    """The rows `draws` [N] of each table [draws, columns]. All the tables of one type take two kernels together."""
    found: dict[int, gs.Variable] = {}
    for dtype in dict.fromkeys(table.dtype for table in tables):
        alike = {index: table for index, table in enumerate(tables) if table.dtype == dtype}
        rows = editor.op("Gather", np.hstack(list(alike.values())), draws)
        found |= zip(alike, editor.split(rows, [table.shape[1] for table in alike.values()], axis=1), strict=True)
    return [found[index] for index in range(len(tables))]


def drawn_affine(norm: Norm, bank: Feeds) -> tuple[Array, Array]:
    """The scale and the shift [draws, channels] that the norm applies under each draw."""
    return norm.affine(*(bank[key] for key in norm.keys))


def _remade(tensor: gs.Tensor, nodes: list[gs.Node]) -> bool:
    """Whether a node that runs for each draw makes it anyway, as another of its outputs."""
    return bool(tensor.inputs) and any(tensor.inputs[0] is node for node in nodes)
