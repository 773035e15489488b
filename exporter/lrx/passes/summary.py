"""The ONNX nodes that reduce many passes to a prediction, its uncertainty and a verdict. Each task supplies formulas.

`lrx sample` runs these nodes and `lrx bundle` stores them, so the two cannot disagree.
"""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
import onnx_graphsurgeon as gs

from lrx.graph.editor import GraphEditor
from lrx.metrics.surprise import Surprise
from lrx.tasks.prediction import DISTANCES, Results, Summary

T = TypeVar("T")

_BOOLEAN = ("accept", "prediction_set")
_LAST_OUTPUTS = ("accept", "novelty", "prediction_set", "low", "high")  # programs may read the outputs by position
_NO_END = np.finfo(np.float32).max


def add_summary(editor: GraphEditor, passes: gs.Tensor, unsampled: gs.Tensor, summary: Summary) -> Results:
    """Reduce `passes` [N, passes, ...]. `unsampled` [N, ...] is the output of the ordinary model."""
    definition = summary.definition
    results = definition.summarise(editor, passes, summary)
    if not summary.sampled:
        del results[definition.spread]
    if summary.conformal is not None:
        results |= definition.conformal_nodes(editor, passes, unsampled, summary)
    return results


def add_verdict(
    editor: GraphEditor, uncertainties: Mapping[str, gs.Variable], distances: gs.Tensor | None, summary: Summary
) -> dict[str, gs.Variable]:
    """Each input's scores [N], and `accept` if there is a threshold.

    The scores are the `uncertainties`. With `distances` [N, 2], they are also each of `summary.surprises`, the
    `novelty` that the distances' surprises add up to, and `combined`, which adds that of the first uncertainty.
    """
    scores = dict(uncertainties)
    if distances is not None:
        for column, name in enumerate(DISTANCES):
            distance = editor.op("Gather", distances, np.array(column, np.int64), axis=1)
            scores[name] = _surprise(editor, distance, summary.surprises[name])
        scores["novelty"] = editor.op("Add", *(scores[name] for name in DISTANCES))
        for name in summary.uncertainties[:1]:
            scores["uncertainty"] = _surprise(editor, uncertainties[name], summary.surprises["uncertainty"])
        scores["combined"] = editor.op("Sum", *(scores[name] for name in ("novelty", "uncertainty") if name in scores))
    if summary.reject:
        name, threshold = summary.reject
        just_above = np.nextafter(np.array(threshold, np.float32), np.float32(np.inf))
        scores["accept"] = editor.op("Less", scores[name], just_above)  # which is false for NaN too
    return scores


def in_output_order(results: Mapping[str, T], verdict: Mapping[str, T]) -> dict[str, T]:
    """What a user gets of the results of `add_summary` and `add_verdict`."""
    both = {**results, **verdict}
    first = {name: value for name, value in results.items() if name not in _LAST_OUTPUTS}
    return first | {name: both[name] for name in _LAST_OUTPUTS if name in both}


def declare_outputs(editor: GraphEditor, results: Results, batch_axis: str | int = "batch") -> None:
    """Make the results the graph's only outputs, under their names."""
    for name, (value, rank) in results.items():
        editor.reserve_output_name(name)
        value.name = name
        value.shape = [batch_axis, *[None] * (rank - 1)]
        value.dtype = np.dtype(bool if name in _BOOLEAN else np.float32)
    editor.graph.outputs = [value for value, _ in results.values()]


def _surprise(editor: GraphEditor, scores: gs.Tensor, surprise: Surprise) -> gs.Variable:
    above = editor.op("Sub", editor.along("Unsqueeze", scores, [1]), surprise.knots.astype(np.float32))
    shares = editor.op("Div", above, surprise.widths.astype(np.float32))  # [N, pieces]: how far along each
    ends = np.append(np.ones(len(surprise.knots) - 1), _NO_END).astype(np.float32)
    clipped = editor.op("Min", editor.op("Max", shares, np.zeros(1, np.float32)), ends)
    return editor.along("ReduceSum", editor.op("Mul", clipped, surprise.rises.astype(np.float32)), [1], keepdims=0)
