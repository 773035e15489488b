"""From an exporter's graph to one whose layers read their weights directly."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from lrx.core.tensors import Array
from lrx.pytorch.exporting.tidying.layer_names import name_layers, name_weights, nodes, redirect, unique
from lrx.pytorch.exporting.tracing.exporters import TracedGraph


def tidy(exported: TracedGraph) -> onnx.ModelProto:
    """Consumes `exported`."""
    proto = exported.proto
    _lift_constants(proto.graph)
    name_layers(proto.graph, exported.owners)
    name_weights(proto.graph, exported.owners)
    tied = _rearrange_weights(proto.graph)
    if _has_work_to_fold(proto.graph, tied):
        from lrx.pytorch.exporting.tidying.constant_folding import folded

        proto = folded(proto, keep=tied)
    _drop_added_biases(proto.graph, {name for names in exported.owners.values() for name in names})
    _separate_statistics(proto.graph)
    _drop_unused_weights(proto.graph)
    _strip_traces(proto)
    return proto


def _lift_constants(graph: onnx.GraphProto) -> None:
    outputs = {value.name for value in graph.output}
    for index, node in reversed(list(enumerate(graph.node))):
        if node.op_type == "Constant" and node.attribute[0].name == "value" and node.output[0] not in outputs:
            node.attribute[0].t.name = node.output[0]
            graph.initializer.append(node.attribute[0].t)
            del graph.node[index]


def _rearrange_weights(graph: onnx.GraphProto) -> set[str]:
    """Store a transposed or split weight as such: once, however many layers use it.

    A weight that is also read as it stands, such as a tied embedding, keeps its Transpose. Returns their outputs.
    """
    uses = _uses(graph)
    tied: set[str] = set()
    weights = {tensor.name: tensor for tensor in graph.initializer}
    outputs = {value.name for value in graph.output}
    done: dict[tuple[str, ...], list[str]] = {}
    renamed: dict[str, str] = {}
    for node in list(graph.node):
        read = [renamed.get(name, name) for name in node.input]
        if node.op_type not in ("Transpose", "Split") or not weights.keys() >= set(read) or outputs & {*node.output}:
            continue
        if node.op_type == "Transpose" and len(uses[node.input[0]] | uses[read[0]]) > 1:
            tied.add(node.output[0])
            continue
        recipe = (node.op_type, *read, *map(str, node.attribute))
        if recipe not in done:
            done[recipe] = list(node.output)
            parts = _rearranged(node, [numpy_helper.to_array(weights[name]) for name in read])
            for name, part in zip(node.output, parts, strict=True):
                graph.initializer.append(numpy_helper.from_array(part, name))
                weights[name] = graph.initializer[-1]
        renamed |= dict(zip(node.output, done[recipe], strict=True))
    for index, node in reversed(list(enumerate(graph.node))):
        if node.output[0] in renamed:
            del graph.node[index]
    redirect(graph, renamed)
    _drop_unused_weights(graph)
    return tied


def _uses(graph: onnx.GraphProto) -> dict[str, set[str]]:
    """For each tensor, the layouts in which its values are read: a Transpose's attributes, or "" for as it stands."""
    uses: dict[str, set[str]] = defaultdict(set)
    for node in nodes(graph):
        layout = f"Transpose {node.attribute}" if node.op_type == "Transpose" else ""
        read = {"Shape": [], "Size": [], "CastLike": node.input[:1]}.get(node.op_type, node.input)
        for name in read:
            uses[name].add(layout)
    return uses


def _rearranged(node: onnx.NodeProto, arrays: list[Array]) -> list[Array]:
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    if node.op_type == "Transpose":
        return [arrays[0].transpose(attributes.get("perm"))]
    axis, parts = attributes.get("axis", 0), len(node.output)
    sizes = arrays[1] if len(arrays) > 1 else [math.ceil(arrays[0].shape[axis] / parts)] * parts
    return np.split(arrays[0], np.cumsum(sizes)[:-1], axis)


def _has_work_to_fold(graph: onnx.GraphProto, tied: set[str]) -> bool:
    """A plain convolutional network has none, and onnxscript takes longer to import than that takes to export."""
    constants = {"", *(tensor.name for tensor in graph.initializer)}
    foldable = (node for node in graph.node if node.output[0] not in tied)
    return any(node.op_type in ("Shape", "Identity", "CastLike") or constants >= {*node.input} for node in foldable)


def _drop_added_biases(graph: onnx.GraphProto, trained: set[str]) -> None:
    added = {tensor.name: tensor for tensor in graph.initializer if tensor.name not in trained}
    for node in nodes(graph):
        bias = (
            added.get(node.input[2]) if node.op_type in ("Conv", "ConvTranspose", "Gemm") and node.input[2:] else None
        )
        if bias is not None and not numpy_helper.to_array(bias).any():
            del node.input[2]


def _separate_statistics(graph: onnx.GraphProto) -> None:
    """A BatchNorm module that is called twice sees two distributions, so each call gets tensors of its own."""
    weights = {tensor.name: tensor for tensor in graph.initializer}
    taken, seen = set(weights), set()
    for node in nodes(graph):
        for position in (3, 4) if node.op_type == "BatchNormalization" else ():
            if (name := node.input[position]) in seen and name in weights:
                graph.initializer.append(weights[name])
                node.input[position] = graph.initializer[-1].name = unique(name, taken)
            seen.add(name)


def _drop_unused_weights(graph: onnx.GraphProto) -> None:
    used = {name for node in nodes(graph) for name in node.input} | {value.name for value in graph.output}
    for index, tensor in reversed(list(enumerate(graph.initializer))):
        if tensor.name not in used:
            del graph.initializer[index]


def _strip_traces(proto: onnx.ModelProto) -> None:
    """Stack traces hold local paths. Inner shapes may hold the example's sizes, and the runtime infers its own."""
    graph = proto.graph
    del graph.value_info[:]
    parts: list[Any] = [graph, *nodes(graph), *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        part.ClearField("doc_string")
        part.ClearField("metadata_props")
