"""The ONNX nodes that reduce many passes to a prediction and its uncertainty. Each task supplies the formulas.

`lrx sample` runs these nodes and `lrx bundle` stores them, so the two cannot disagree.
"""

import numpy as np
import onnx_graphsurgeon as gs

from lrx.graph.editor import GraphEditor
from lrx.tasks.prediction import Summary


def add_summary(editor: GraphEditor, passes: gs.Tensor, summary: Summary, batch_axis: str = "batch") -> None:
    """Reduce `passes` [N, passes, ...], and make the results the graph's only outputs."""
    results = summary.definition.summarise(editor, passes, summary)
    if summary.reject:
        name, threshold = summary.reject
        score = editor.along("ReduceMean", editor.op("Reshape", results[name][0], [0, -1]), [1], keepdims=0)
        just_above = np.nextafter(np.array(threshold, np.float32), np.float32(np.inf))
        results["accept"] = (editor.op("Less", score, just_above), 1)
    for name, (value, rank) in results.items():
        editor.reserve_output_name(name)
        value.name = name
        value.shape = [batch_axis, *[None] * (rank - 1)]
        value.dtype = np.dtype(bool if name == "accept" else np.float32)
    editor.graph.outputs = [value for value, _ in results.values()]
