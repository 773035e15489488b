"""Running the summary nodes that a bundle stores, on the passes that `sample` has computed."""

import numpy as np

from lrx.core.tensors import Array, Feeds
from lrx.evaluate.eval_model import EvalModel
from lrx.graph.editor import GraphEditor
from lrx.mcbn.draws import Schedule
from lrx.metrics.rows import per_input
from lrx.passes.summary import add_summary, add_verdict, declare_outputs
from lrx.runtime.session import Session
from lrx.tasks.prediction import Summary

_SUMMARY_NUMBERS = 2**18  # in one run


def unfitted_summary(eval_model: EvalModel, schedule: Schedule) -> Summary:
    """A summary with nothing in it that held-out data gives."""
    definition = eval_model.require_prediction()
    mixing = schedule.mixing if definition.can_mix_passes else None
    rank = definition.head_rank(eval_model.output)
    return Summary(definition, rank, mixing, sampled=schedule.sampled, usual_spread=schedule.usual_spread)


class Summariser:
    def __init__(self, summary: Summary) -> None:
        editor = GraphEditor.blank()
        passes = editor.variable("passes", np.float32, [None] * (summary.rank + 1))
        unsampled = editor.variable("unsampled", np.float32, [None] * summary.rank)
        declare_outputs(editor, add_summary(editor, passes, unsampled, summary))
        editor.graph.inputs = [tensor for tensor in (passes, unsampled) if tensor.outputs]
        self._session = Session(editor.finish())
        self._summary = summary

    def __call__(self, outputs: Array, unsampled: Array | None = None) -> Feeds:
        """`outputs` is [N, passes, ...]. Only a regression's intervals need the `unsampled` output."""
        mixing = self._summary.mixing
        numbers = max(0 if mixing is None else len(mixing), outputs.shape[1]) * outputs[0, 0].size  # for one input
        step = max(_SUMMARY_NUMBERS // numbers, 1)
        # Pixels are summarised apart, so a large image can go in strips.
        strips = min(1 + numbers // _SUMMARY_NUMBERS, outputs.shape[3]) if self._summary.definition.has_pixels else 1
        parts = []
        for start in range(0, len(outputs), step):
            rows = slice(start, start + step)
            others = {} if unsampled is None else {"unsampled": unsampled[rows]}
            parts.append(self._in_strips(outputs[rows], strips, others))
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _in_strips(self, outputs: Array, strips: int, others: Feeds) -> Feeds:
        if strips == 1:
            return self._session.run({"passes": outputs} | others)
        parts = [self._session.run({"passes": strip}) for strip in np.array_split(outputs, strips, axis=3)]
        return {name: np.concatenate([part[name] for part in parts], axis=3 - outputs.ndim) for name in parts[0]}


def verdict(summary: Summary, results: Feeds, distances: Array | None) -> Feeds:
    """What `lrx.passes.summary.add_verdict` gives for these results."""
    scores = {name: per_input(results[name]) for name in summary.uncertainties}
    if distances is None and summary.reject is None:
        return scores
    editor = GraphEditor.blank()
    feeds = scores if distances is None else scores | {"distances": distances}
    inputs = {name: editor.variable(name, np.float32, [None] * values.ndim) for name, values in feeds.items()}
    editor.graph.inputs = list(inputs.values())
    found = add_verdict(editor, {name: inputs[name] for name in scores}, inputs.get("distances"), summary)
    declare_outputs(editor, {name: (value, 1) for name, value in found.items() if name not in scores})
    return scores | Session(editor.finish(), optimize=False).run(feeds)
