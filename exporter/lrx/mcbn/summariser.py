"""Running the summary nodes that a bundle stores, on the passes that `sample` has computed."""

from dataclasses import replace

import numpy as np

from lrx.core.tensors import Array, Feeds
from lrx.evaluate.eval_model import EvalModel
from lrx.graph.editor import GraphEditor
from lrx.metrics.rows import per_input
from lrx.passes.summary import add_summary
from lrx.runtime.session import Session
from lrx.tasks.prediction import Summary

_SUMMARY_NUMBERS = 2**18  # in one run


def unfitted_summary(eval_model: EvalModel, mixing: Array | None = None) -> Summary:
    """A summary with no temperature, noise or threshold. `mixing` is ignored where the task cannot use it."""
    definition = eval_model.require_prediction()
    return Summary(definition, definition.head_rank(eval_model.output), mixing if definition.can_mix_passes else None)


class Summariser:
    def __init__(self, summary: Summary) -> None:
        editor = GraphEditor.blank()
        passes = editor.variable("passes", np.float32, [None] * (summary.rank + 1))
        editor.graph.inputs = [passes]
        add_summary(editor, passes, replace(summary, reject=None))
        self._session = Session(editor.finish())
        self._summary = summary

    def __call__(self, outputs: Array) -> Feeds:
        mixing = self._summary.mixing
        numbers = max(0 if mixing is None else len(mixing), outputs.shape[1]) * outputs[0, 0].size  # for one input
        step = max(_SUMMARY_NUMBERS // numbers, 1)
        # Pixels are summarised apart, so a large image can go in strips.
        strips = min(1 + numbers // _SUMMARY_NUMBERS, outputs.shape[3]) if self._summary.definition.has_pixels else 1
        parts = [self._in_strips(outputs[start : start + step], strips) for start in range(0, len(outputs), step)]
        results = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if self._summary.reject:
            name, threshold = self._summary.reject
            results["accept"] = per_input(results[name]) <= np.float32(threshold)
        return results

    def _in_strips(self, outputs: Array, strips: int) -> Feeds:
        if strips == 1:
            return self._session.run({"passes": outputs})
        parts = [self._session.run({"passes": strip}) for strip in np.array_split(outputs, strips, axis=3)]
        return {name: np.concatenate([part[name] for part in parts], axis=3 - outputs.ndim) for name in parts[0]}
