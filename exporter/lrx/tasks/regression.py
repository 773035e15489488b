"""Values for each input. The head gives them in the targets' units, [N, outputs, ...].

The drop is the percentage by which the RMSE rose. The MCBN summary is:

    mean       the mean over the passes
    model_std  the standard deviation over the passes
    std        √((spread · model_std)² + noise²), once those two have been fitted
    low, high  the unsampled output ∓ a bound × (model_std + the usual model_std), widened to hold `mean`

The interval is not centred on `mean`, because averaging the passes can add a bias that it would have to make up for.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.outputs import OutputSpec
from lrx.core.preprocessing import Preprocessing
from lrx.core.tensors import Array, Feeds
from lrx.graph.editor import GraphEditor
from lrx.metrics.conformal import Coverage
from lrx.metrics.fitting import fit_noise
from lrx.metrics.quality import Quality, normal_nll, regression_quality
from lrx.metrics.rows import per_input
from lrx.metrics.sums import RunningSums
from lrx.tasks.base import Metrics
from lrx.tasks.prediction import (
    Baseline,
    Columns,
    Fitted,
    PredictionTask,
    Results,
    Summary,
    mean_over_passes,
    numbered_columns,
)

_MOST_QUANTILES = 100  # outputs that each get their own; more, as in a depth map, share one
_ROUNDING = 1e-6


class Regression(PredictionTask):
    drop_needs_labels = True
    no_drop_reason = "the source model makes no error on the data, so its RMSE cannot rise by a share"
    prediction = "mean"
    uncertainties = ("model_std",)
    spread = "model_std"
    fitted_name = "noise"
    unfitted_note = "There is no `std`: its observation noise is fitted on --holdout DATA, which needs targets."

    def head(self, editor: GraphEditor, output: gs.Tensor, spec: OutputSpec, record: Preprocessing) -> gs.Variable:
        values = editor.cast(output, np.float32)
        if not spec.shape:
            values = editor.op("Reshape", values, [0, -1])
        if record.target_std is None:
            return values
        scaled = editor.op("Mul", values, np.array(record.target_std, np.float32))
        return editor.op("Add", scaled, np.array(record.target_mean, np.float32))

    def add_labelled(self, sums: RunningSums, output: Array, labels: Array) -> None:
        sums.add("squared error", _squared_errors(output, labels))

    def accuracy(self, sums: RunningSums) -> Metrics:
        mean = sums.mean("squared error")
        return {"rmse": None if mean is None else mean**0.5}

    def drop_terms(self, output: Array, reference: Array, labels: Array | None) -> Array | None:
        if labels is None:
            return None
        return np.stack([_squared_errors(each, labels).sum(axis=1) for each in (output, reference)], axis=1)

    def drop(self, sums: Array) -> float:
        return 100 * (math.sqrt(sums[0] / sums[1]) - 1) if sums[1] > 0 else math.nan

    def drop_unit(self, labelled: bool) -> str:
        return "% more RMSE"

    def wrecking_drop(self, labelled: bool) -> float:
        return 100

    def summarise(self, editor: GraphEditor, passes: gs.Tensor, summary: Summary) -> Results:
        fitted = summary.fitted
        deviation = editor.op("Sub", passes, editor.along("ReduceMean", passes, [1]))
        variance = mean_over_passes(editor, editor.op("Mul", deviation, deviation))
        results = {"mean": mean_over_passes(editor, passes), "model_std": editor.op("Sqrt", variance)}
        if fitted.spread is not None:
            variance = editor.op("Mul", variance, np.square(fitted.spread).astype(np.float32))
        if fitted.noise is not None:
            results["std"] = editor.op("Sqrt", editor.op("Add", variance, np.square(fitted.noise).astype(np.float32)))
        return {name: (value, summary.rank) for name, value in results.items()}

    def samples(self, passes: Array, summarise: Callable[[Array], Feeds]) -> Feeds:
        return {"samples": passes}

    def fit_terms(self, passes: Array, labels: Array, mixing: Array | None) -> Array:
        """[2, N, ...]: the errors of the passes' mean, and the passes' standard deviation."""
        mean = passes.mean(axis=1)
        return np.stack([(labels.reshape(mean.shape) - mean).astype(np.float32), passes.std(axis=1)])

    def fit(self, terms: Sequence[Array]) -> Fitted:
        noise, spread = fit_noise(*np.concatenate(terms, axis=1))
        return Fitted(noise=noise, spread=spread)

    def fit_baseline(self, terms: Sequence[Array]) -> Baseline:
        errors = np.concatenate([each[0] for each in terms])
        return Baseline(constant_std=np.sqrt(np.mean(np.square(errors, dtype=np.float64), axis=0)))

    def nonconformity(
        self, unfitted: Feeds, unsampled: Array, labels: Array, summary: Summary, rng: np.random.Generator
    ) -> Array:
        scores = np.abs(labels.reshape(unsampled.shape) - unsampled) / (unfitted["model_std"] + summary.usual_spread)
        if scores.ndim == 2 and scores.shape[1] <= _MOST_QUANTILES:
            return np.asarray(scores, np.float32)
        flat = scores.reshape(len(scores), -1).astype(np.float32)
        return np.take_along_axis(flat, rng.integers(flat.shape[1], size=(len(flat), 1)), axis=1)

    def conformal_nodes(
        self, editor: GraphEditor, passes: gs.Tensor, unsampled: gs.Tensor, summary: Summary
    ) -> Results:
        assert summary.conformal is not None
        results = self.summarise(editor, passes, summary)
        mean, rank = results["mean"]
        scale = editor.op("Add", results["model_std"][0], summary.usual_spread.astype(np.float32))
        margin = editor.op("Mul", scale, (summary.conformal * (1 + _ROUNDING)).astype(np.float32))
        low = editor.op("Min", editor.op("Sub", unsampled, margin), mean)
        high = editor.op("Max", editor.op("Add", unsampled, margin), mean)
        return {"low": (low, rank), "high": (high, rank)}

    def coverage(self, results: Feeds, labels: Array | None) -> Coverage:
        low = results["low"]
        high = results["high"]
        width = float(np.mean(high - low, dtype=np.float64))
        if labels is None:
            return Coverage(width=width)
        targets = labels.reshape(low.shape)
        return Coverage(float(100 * np.mean((low <= targets) & (targets <= high))), width=width)

    def errors(self, results: Feeds, labels: Array) -> Array:
        return per_input(_squared_errors(results["mean"], labels))

    def gains(self, results: Feeds, unsampled: Array, labels: Array, baseline: Baseline) -> Array | None:
        if baseline.constant_std is None or "std" not in results:
            return None
        targets = labels.reshape(unsampled.shape)
        constant = normal_nll(targets - unsampled, baseline.constant_std)
        return per_input(constant - normal_nll(targets - results["mean"], results["std"]))

    def add_summarised(self, sums: RunningSums, results: Feeds, labels: Array) -> None:
        self.add_labelled(sums, results["mean"], labels)

    def qualities(self, results: Feeds, unsampled: Array, labels: Array, baseline: Baseline) -> list[Quality]:
        name = "unsampled" if baseline.constant_std is None else "constant uncertainty"
        return [
            regression_quality("MCBN", results["mean"], results.get("std"), labels),
            regression_quality(name, unsampled, baseline.constant_std, labels),
        ]

    def result_columns(self, results: Feeds, classes: Sequence[str] | None) -> Columns:
        columns: Columns = {}
        for name in ("mean", "std", "model_std"):
            if name in results:
                columns |= numbered_columns(name, results[name])
        return columns

    def conformal_columns(self, results: Feeds, classes: Sequence[str] | None) -> Columns:
        return numbered_columns("low", results["low"]) | numbered_columns("high", results["high"])


def _squared_errors(output: Array, targets: Array) -> Array:
    return np.square(output.reshape(targets.shape) - targets)


DEFINITION = Regression()
