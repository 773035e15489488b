"""From the outputs of many passes to a prediction and its uncertainty, as ONNX nodes.

`lrx sample` runs these nodes and `lrx bundle` stores them, so the two cannot disagree.

    probs               p̄ = mean over passes of p, where p = softmax(logits / temperature)
    entropy             −Σ p̄·log p̄
    mutual_information  mean over passes of KL(p ‖ p̄)
"""

from dataclasses import dataclass

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.tasks import Task
from lrx.core.tensors import Array
from lrx.graph.editor import GraphEditor

TINY = np.array(1e-30, np.float32)


@dataclass(frozen=True, eq=False)
class Summary:
    task: Task
    rank: int  # of one pass's output, the batch axis included
    mixing: Array | None = None  # [samples, passes]: turns the passes' logits into more samples of them
    temperature: Array | None = None  # divides each pass's logits
    noise: Array | None = None  # regression: the standard deviation of the observations
    spread: Array | None = None  # regression: the share of the passes' standard deviation that counts beside the noise
    reject: tuple[str, float] | None = None  # an uncertainty's name, and the most of it that is accepted


def summarise(editor: GraphEditor, passes: gs.Tensor, summary: Summary) -> dict[str, tuple[gs.Variable, int]]:
    """Add the nodes that reduce `passes` [N, passes, ...]. Returns each result and its rank, by name."""
    results = (_moments if summary.task is Task.REGRESSION else _probabilities)(editor, passes, summary)
    if summary.reject:
        name, most = summary.reject
        score = editor.along("ReduceMean", editor.op("Reshape", results[name][0], [0, -1]), [1], keepdims=0)
        results["accept"] = editor.op("Less", score, np.nextafter(np.array(most, np.float32), np.float32(np.inf))), 1
    return results


def _moments(editor: GraphEditor, passes: gs.Tensor, summary: Summary) -> dict[str, tuple[gs.Variable, int]]:
    deviation = editor.op("Sub", passes, editor.along("ReduceMean", passes, [1]))
    variance = _mean(editor, editor.op("Mul", deviation, deviation))
    results = {"mean": _mean(editor, passes), "model_std": editor.op("Sqrt", variance)}
    if summary.spread is not None:
        variance = editor.op("Mul", variance, np.square(summary.spread).astype(np.float32))
    if summary.noise is not None:
        results["std"] = editor.op("Sqrt", editor.op("Add", variance, np.square(summary.noise).astype(np.float32)))
    return {name: (value, summary.rank) for name, value in results.items()}


def _probabilities(editor: GraphEditor, logits: gs.Tensor, summary: Summary) -> dict[str, tuple[gs.Variable, int]]:
    task, rank = summary.task, summary.rank
    if summary.temperature is not None:
        logits = editor.op("Div", logits, summary.temperature.astype(np.float32))
    if summary.mixing is not None:
        logits = editor.op("MatMul", summary.mixing.astype(np.float32), logits)
    if task is Task.MULTILABEL:  # each label is a choice between two classes, whose logits are 0 and z
        logits = editor.op("Mul", editor.along("Unsqueeze", logits, [rank + 1]), np.array([0, 1], np.float32))
    elif task is Task.SEGMENTATION:
        logits = editor.op("Transpose", logits, perm=[0, 1, *range(3, rank + 1), 2])
    each = editor.op("Max", editor.op("Softmax", logits, axis=-1), TINY)
    wide = editor.along("ReduceMean", each, [1])
    probs = _mean(editor, wide)
    entropy = editor.op("Neg", _sum(editor, editor.op("Mul", probs, editor.op("Log", probs))))
    # Adding p̄ − p, which sums to zero, cancels the rounding that would swamp a confident input's tiny value.
    terms = editor.op("Mul", each, editor.op("Log", editor.op("Div", each, wide)))
    information = editor.op("Relu", _mean(editor, _sum(editor, editor.op("Add", terms, editor.op("Sub", wide, each)))))
    if task is Task.MULTILABEL:
        probs = editor.op("Gather", probs, np.array(1, np.int64), axis=-1)
    elif task is Task.SEGMENTATION:
        probs = editor.op("Transpose", probs, perm=[0, rank - 1, *range(1, rank - 1)])
    left = rank if task is Task.MULTILABEL else rank - 1
    return {"probs": (probs, rank), "entropy": (entropy, left), "mutual_information": (information, left)}


def _mean(editor: GraphEditor, x: gs.Tensor) -> gs.Variable:
    return editor.along("ReduceMean", x, [1], keepdims=0)


def _sum(editor: GraphEditor, x: gs.Tensor) -> gs.Variable:
    return editor.along("ReduceSum", x, [-1], keepdims=0)


def declare_results(editor: GraphEditor, results: dict[str, tuple[gs.Variable, int]], batch: str) -> None:
    """Make the results the graph's only outputs, under their own names."""
    for name, (value, rank) in results.items():
        editor.reserve_output_name(name)
        value.name, value.shape = name, [batch, *[None] * (rank - 1)]
        value.dtype = np.dtype(bool if name == "accept" else np.float32)
    editor.graph.outputs = [value for value, _ in results.values()]
