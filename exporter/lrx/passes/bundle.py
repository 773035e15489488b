"""One graph that holds the draws, runs them all and reduces them. Its weights are stored once."""

from collections.abc import Sequence

import numpy as np

from lrx.core.tensors import Feeds
from lrx.graph.editor import GraphEditor
from lrx.graph.layers import Norm
from lrx.graph.model import Model
from lrx.passes.stacking import Layout, stack_draws
from lrx.passes.summary import add_summary
from lrx.tasks.prediction import Summary

METADATA_KEY = "lrx.bundle"


def bundled(model: Model, norms: Sequence[Norm], draws: Feeds, layout: Layout, summary: Summary) -> Model:
    """Every input runs under all the `draws`, so its answer does not depend on what else is in the batch."""
    editor = GraphEditor(model)
    passes = len(draws[norms[0].keys[0]])
    first = editor.graph.inputs[0]
    rows = editor.op("Slice", editor.op("Shape", first), [0], [1])
    numbers = editor.op("Expand", np.arange(passes, dtype=np.int64)[None], editor.op("Concat", rows, [passes], axis=0))
    outputs = stack_draws(editor, norms, draws, numbers, passes, layout)
    declared = next(value for value in model.proto.graph.input if value.name == first.name).type.tensor_type.shape.dim
    add_summary(editor, outputs, summary, (declared[0].dim_param if declared else "") or "batch")
    return editor.finish(prune=True, keep_shapes=False)
