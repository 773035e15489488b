"""Editing the bodies of If, Loop and Scan nodes as well as the main graph."""

from collections.abc import Callable

from onnx import helper

from lrx.graph.editor import GraphEditor
from lrx.graph.model import Model, subgraphs


def edit_every_graph(model: Model, edit: Callable[[GraphEditor], None]) -> Model:
    """`model` after `edit` of its main graph, and then of each body. In a body, an edit must store no large tensor."""
    editor = GraphEditor(model)
    edit(editor)
    edited = editor.finish()
    for node in edited.proto.graph.node:
        for body in subgraphs(node):
            alone = helper.make_model(body, ir_version=model.proto.ir_version, opset_imports=model.proto.opset_import)
            body.CopyFrom(edit_every_graph(Model(alone, {}), edit).proto.graph)
    return edited
