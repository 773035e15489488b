"""What the tasks with classes share. Each makes choices among classes: one for each input, pixel or label.

The head gives logits. The MCBN summary of a choice is:

    probs               p̄ = mean over passes of p, where p = softmax(logits / temperature)
    entropy             −Σ p̄·log p̄
    mutual_information  mean over passes of KL(p ‖ p̄)
    prediction_set      the classes whose p̄, taken without the temperature, reaches a bound
"""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.tensors import Array, Feeds
from lrx.graph.editor import GraphEditor
from lrx.metrics.classes import add_class_scores
from lrx.metrics.conformal import Coverage, class_coverage, true_probabilities
from lrx.metrics.fitting import best_temperature, temperature_losses
from lrx.metrics.label_offset import refuse_offset_labels
from lrx.metrics.quality import Quality, class_quality
from lrx.metrics.rows import mean_by_input, per_input, pieces
from lrx.metrics.sums import RunningSums
from lrx.tasks.base import Metrics
from lrx.tasks.logits import TINY
from lrx.tasks.prediction import Baseline, Columns, Fitted, PredictionTask, Results, Summary, mean_over_passes

_ROUNDING = 1e-6  # probabilities that differ by less than this share are equal
_LEAST_AGREEMENT = 50  # percent


class Categorical(PredictionTask):
    has_classes = True
    prediction = "probs"
    uncertainties = ("entropy", "mutual_information")
    spread = "mutual_information"
    fitted_name = "temperature"
    has_top5 = False

    def logit_rows(self, logits: Array) -> Array:
        """[choices, classes], from a batch of the head's logits."""
        return logits

    def log_of_probs(self, probs: Array) -> Array:
        """[choices, classes] in float64, from a batch of a summary's `probs`."""
        return np.log(np.maximum(self.logit_rows(probs.astype(np.float64)), 1e-30))

    def labelled_choices(self, passes: Array, labels: Array) -> tuple[Array, Array]:
        """The logits [choices, passes, classes] and the labels [choices] that a temperature is fitted on."""
        return passes, labels

    @abstractmethod
    def prediction_columns(self, probs: Array, classes: Sequence[str] | None) -> Columns: ...

    def log_probs(self, logits: Array, temperature: float | Array = 1.0) -> Array:
        """[choices, classes] in float64, from a batch of the head's logits."""
        rows = self.logit_rows(logits.astype(np.float64) / temperature)
        rows = rows - rows.max(axis=1, keepdims=True)
        return rows - np.log(np.exp(rows).sum(axis=1, keepdims=True))

    def add_labelled(self, sums: RunningSums, output: Array, labels: Array) -> None:
        add_class_scores(sums, self.log_probs(output), labels, top5=self.has_top5)

    def accuracy(self, sums: RunningSums) -> Metrics:
        if "offsets" in sums.by_class:
            refuse_offset_labels(sums.by_class["offsets"])
        return {name: sums.mean(name) for name in ("top1", "top5", "nll")}

    def add_compared(self, sums: RunningSums, output: Array, reference: Array) -> None:
        ours = self.log_probs(output)
        theirs = self.log_probs(reference)
        sums.add("agreement", 100.0 * (ours.argmax(axis=1) == theirs.argmax(axis=1)))
        sums.add("kl", np.maximum((np.exp(theirs) * (theirs - ours)).sum(axis=1), 0))

    def closeness(self, sums: RunningSums) -> Metrics:
        return {name: sums.mean(name) for name in ("agreement", "kl")}

    def disagreement(self, closeness: Metrics, unexplained: float | None) -> str | None:
        agreement = closeness["agreement"]
        if agreement is not None and agreement < _LEAST_AGREEMENT:
            return f"it agrees with its source on only {agreement:.1f}%"
        return None

    def summarise(self, editor: GraphEditor, passes: gs.Tensor, summary: Summary) -> Results:
        if summary.fitted.temperature is not None:
            passes = editor.op("Div", passes, summary.fitted.temperature.astype(np.float32))
        if summary.mixing is not None:
            passes = editor.op("MatMul", summary.mixing.astype(np.float32), passes)
        probs, *uncertainties = self.summary_nodes(editor, passes, summary.rank)
        rank = self.uncertainty_rank(summary.rank)
        named = zip(self.uncertainties, uncertainties, strict=True)
        return {"probs": (probs, summary.rank)} | {name: (value, rank) for name, value in named}

    def summary_nodes(self, editor: GraphEditor, logits: gs.Tensor, rank: int) -> list[gs.Variable]:
        """The probabilities, the entropy and the mutual information, from logits whose last axis holds the classes."""

        def sum_over_classes(x: gs.Tensor) -> gs.Variable:
            return editor.along("ReduceSum", x, [-1], keepdims=0)

        each = editor.op("Max", editor.op("Softmax", logits, axis=-1), TINY)
        mean = editor.along("ReduceMean", each, [1])
        probs = mean_over_passes(editor, mean)
        entropy = editor.op("Neg", sum_over_classes(editor.op("Mul", probs, editor.op("Log", probs))))
        terms = editor.op("Mul", each, editor.op("Log", editor.op("Div", each, mean)))
        # Adding p̄ − p, which sums to zero, cancels the rounding that would swamp a confident input's tiny value.
        terms = editor.op("Add", terms, editor.op("Sub", mean, each))
        return [probs, entropy, editor.op("Relu", mean_over_passes(editor, sum_over_classes(terms)))]

    def uncertainty_rank(self, rank: int) -> int:
        return rank - 1

    def samples(self, passes: Array, summarise: Callable[[Array], Feeds]) -> Feeds:
        each = summarise(passes.reshape(-1, 1, *passes.shape[2:]))["probs"]
        return {"samples": each.reshape(passes.shape), "logits": passes}

    def fit_terms(self, passes: Array, labels: Array, mixing: Array | None) -> Array:
        return temperature_losses(*self.labelled_choices(passes, labels), mixing)

    def fit(self, terms: Sequence[Array]) -> Fitted:
        return Fitted(temperature=np.array(best_temperature(np.sum(terms, axis=0))))

    def fit_baseline(self, terms: Sequence[Array]) -> Baseline:
        return Baseline(temperature=self.fit(terms).temperature)

    def nonconformity(
        self, unfitted: Feeds, unsampled: Array, labels: Array, summary: Summary, rng: np.random.Generator
    ) -> Array:
        return -true_probabilities(unfitted["probs"], labels, rng)[:, None]

    def conformal_nodes(
        self, editor: GraphEditor, passes: gs.Tensor, unsampled: gs.Tensor, summary: Summary
    ) -> Results:
        assert summary.conformal is not None
        probs, rank = self.summarise(editor, passes, replace(summary, fitted=Fitted()))["probs"]
        just_below = (-summary.conformal * (1 - _ROUNDING)).astype(np.float32)
        return {"prediction_set": (editor.op("Greater", probs, just_below), rank)}

    def coverage(self, results: Feeds, labels: Array | None) -> Coverage:
        return class_coverage(results["prediction_set"], labels)

    def errors(self, results: Feeds, labels: Array) -> Array:
        probs = results["probs"]
        parts = ((self.log_of_probs(probs[rows]), labels[rows]) for rows in pieces(probs))
        return np.concatenate([mean_by_input(logs.argmax(axis=1) != truth.ravel(), truth) for logs, truth in parts])

    def gains(self, results: Feeds, unsampled: Array, labels: Array, baseline: Baseline) -> Array | None:
        if baseline.temperature is None:
            return None
        gains = []
        for rows in pieces(unsampled):
            ratios = self.log_of_probs(results["probs"][rows]) - self.log_probs(unsampled[rows], baseline.temperature)
            truth = labels[rows].astype(np.int64)
            gains.append(mean_by_input(np.take_along_axis(ratios, np.maximum(truth, 0).reshape(-1, 1), 1), truth))
        return np.concatenate(gains)

    def add_summarised(self, sums: RunningSums, results: Feeds, labels: Array) -> None:
        for rows in pieces(results["probs"]):
            add_class_scores(sums, self.log_of_probs(results["probs"][rows]), labels[rows], top5=self.has_top5)

    def qualities(self, results: Feeds, unsampled: Array, labels: Array, baseline: Baseline) -> list[Quality]:
        def scored(name: str, values: Array, to_log_probs: Callable[[Array], Array]) -> Quality:
            parts = ((to_log_probs(values[rows]), labels[rows]) for rows in pieces(values))
            return class_quality(name, parts, top5=self.has_top5)

        found = [scored("MCBN", results["probs"], self.log_of_probs), scored("unsampled", unsampled, self.log_probs)]
        if baseline.temperature is not None:
            scaled = partial(self.log_probs, temperature=baseline.temperature)
            found.append(scored("temperature scaling", unsampled, scaled))
        return found

    def baseline_uncertainties(self, unsampled: Array) -> Feeds:
        doubts = []
        for rows in pieces(unsampled):
            top = np.exp(self.log_probs(unsampled[rows]).max(axis=1))
            doubts.append(1 - top.reshape(len(unsampled[rows]), -1).mean(axis=1))
        return {"max softmax (unsampled)": np.concatenate(doubts)}

    def result_columns(self, results: Feeds, classes: Sequence[str] | None) -> Columns:
        uncertainties: Columns = {name: per_input(results[name]) for name in self.uncertainties if name in results}
        return self.prediction_columns(results["probs"], classes) | uncertainties

    def conformal_columns(self, results: Feeds, classes: Sequence[str] | None) -> Columns:
        sets = results["prediction_set"]
        if sets.ndim > 2:
            return {"set_size": per_input(sets.sum(axis=1))}
        names = classes if classes and len(classes) == sets.shape[1] else range(sets.shape[1])
        return {
            "prediction_set": ("; ".join(str(names[index]) for index in np.flatnonzero(row).tolist()) for row in sets)
        }
