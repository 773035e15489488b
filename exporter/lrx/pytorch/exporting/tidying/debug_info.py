"""Removing what an exporter notes for debugging."""

from typing import Any

from lrx.graph.model import Model, copied
from lrx.pytorch.exporting.tidying.layer_names import all_nodes


def without_debug_info(model: Model) -> Model:
    """The stack traces in those notes hold local paths."""
    stripped = Model(copied(model.proto), model.blobs)
    graph = stripped.proto.graph
    parts: list[Any] = [graph, *all_nodes(stripped), *graph.input, *graph.output, *graph.initializer]
    for part in parts:
        part.ClearField("doc_string")
        part.ClearField("metadata_props")
    return stripped
