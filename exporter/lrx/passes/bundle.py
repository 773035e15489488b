"""One graph that holds the draws, runs them all and reduces them. Its weights are stored once.

Every input runs under all the draws, so its answer does not depend on what else is in the batch.
"""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.tensors import Feeds
from lrx.graph.editor import GraphEditor
from lrx.graph.layers import Norm
from lrx.graph.model import Model
from lrx.passes.stacking import Layout, stack_draws
from lrx.passes.summary import add_summary, add_verdict, declare_outputs, in_output_order
from lrx.tasks.prediction import Summary

METADATA_KEY = "lrx.bundle"

AddPasses = Callable[[GraphEditor], gs.Tensor]  # turns a graph of one output into its passes [N, passes, ...]


def bundled(model: Model, add_passes: AddPasses | None, summary: Summary) -> Model:
    """`model` outputs what `add_passes` samples, if that is given, then the unsampled output and any distances."""
    editor = GraphEditor(model)
    outputs = list(editor.graph.outputs)
    if add_passes is None:
        passes = editor.along("Unsqueeze", outputs[0], [1])
    else:
        editor.graph.outputs = [outputs.pop(0)]
        passes = add_passes(editor)
    unsampled, *distances = outputs
    results = add_summary(editor, passes, unsampled, summary)
    means = {name: _per_input(editor, results[name][0]) for name in summary.uncertainties}
    verdict = add_verdict(editor, means, distances[0] if distances else None, summary)
    declared = model.input_declarations[0].type.tensor_type.shape.dim
    batch_axis = (declared[0].dim_value or declared[0].dim_param if declared else "") or "batch"
    declare_outputs(editor, in_output_order(results, {name: (x, 1) for name, x in verdict.items()}), batch_axis)
    return editor.finish(prune=True, keep_shapes=False)


def stack_all_draws(editor: GraphEditor, norms: Sequence[Norm], draws: Feeds, layout: Layout) -> gs.Tensor:
    passes = len(draws[norms[0].keys[0]])
    rows = editor.op("Slice", editor.op("Shape", editor.graph.inputs[0]), [0], [1])
    numbers = editor.op("Expand", np.arange(passes, dtype=np.int64)[None], editor.op("Concat", rows, [passes], axis=0))
    return stack_draws(editor, norms, draws, numbers, passes, layout)


def _per_input(editor: GraphEditor, x: gs.Tensor) -> gs.Variable:
    return editor.along("ReduceMean", editor.op("Reshape", x, [0, -1]), [1], keepdims=0)
