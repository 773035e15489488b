"""Adding a head: the nodes that put a model's judged output into the form that its task is scored in."""

from lrx.core.outputs import OutputSpec
from lrx.core.preprocessing import Preprocessing
from lrx.graph.editor import GraphEditor
from lrx.graph.model import Model
from lrx.tasks import definition_of


def with_head(model: Model, spec: OutputSpec, preprocessing: Preprocessing) -> tuple[Model, str]:
    """`model` with the head's result ahead of its own outputs, and the name of that result."""
    editor = GraphEditor(model)
    head = definition_of(spec.task).head(editor, editor.tensor(spec.name), spec, preprocessing)
    editor.graph.outputs = [head, *editor.graph.outputs]
    return editor.finish(), head.name
