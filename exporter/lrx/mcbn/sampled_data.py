"""Summarising a data set's passes chunk by chunk, and gathering the results in input order."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tensors import Array, Feeds
from lrx.data.dataset import Dataset
from lrx.mcbn.chunk import Chunk
from lrx.mcbn.draws import Method, Schedule, pass_counts
from lrx.mcbn.rejection import reasons
from lrx.mcbn.summariser import Summariser, verdict
from lrx.mcbn.thumbnails import Example, Extremes
from lrx.metrics.sums import RunningSums
from lrx.passes.summary import in_output_order
from lrx.tasks.base import Metrics
from lrx.tasks.prediction import Fitted, Summary


@dataclass(frozen=True)
class CurvePoint:
    """The scores from the first few passes alone."""

    passes: int
    top1: float | None
    nll: float | None
    pll: float | None
    rmse: float | None


@dataclass(frozen=True, eq=False)
class SampledData:
    arrays: Feeds  # the summary's results
    scores: Feeds  # [N] each; see `lrx.passes.summary.add_verdict`
    reasons: tuple[str, ...]  # see `lrx.mcbn.rejection.reasons`
    names: tuple[str, ...]
    labels: Array | None
    unsampled: Array | None  # the output under the running statistics
    curve: tuple[CurvePoint, ...]
    examples: tuple[Example, ...]  # the most and the least certain inputs, the most certain first
    strangest: tuple[Example, ...]  # the inputs of the highest novelty, the strangest first

    @property
    def rejected(self) -> float | None:
        """The percentage of the inputs that were rejected, if there is a threshold."""
        return float(100 * np.mean(~self.arrays["accept"])) if "accept" in self.arrays else None


def summarise_chunks(
    chunks: Iterable[Chunk], data: Dataset, schedule: Schedule, summary: Summary, *, keep_samples: bool = False
) -> SampledData:
    definition = summary.definition
    summarise = Summariser(summary)
    average = Summariser(replace(summary, mixing=None, fitted=Fitted(summary.fitted.temperature), conformal=None))
    # The passes of `fast` make sense only all together.
    counts = [schedule.passes] if schedule.method is Method.FAST else pass_counts(schedule.passes)
    curve_sums = {count: RunningSums() for count in counts}
    arrays: Feeds = {}
    names: list[str] = []
    scores: Feeds = {}
    extremes = {name: Extremes() for name in (*summary.uncertainties[:1], "novelty")}
    sample_names: list[str] = []
    for chunk in chunks:
        results = summarise(chunk.outputs, chunk.unsampled)
        judged = verdict(summary, results, chunk.distances)
        if chunk.labels is not None:
            for count, sums in curve_sums.items():
                scored = results if count == schedule.passes else average(chunk.outputs[:, :count])
                definition.add_summarised(sums, scored, chunk.labels)
                del scored
        for name, score in judged.items():
            _store(scores, name, score, len(names), data)
            if name in extremes and chunk.thumbnails is not None:
                extremes[name].add(chunk.first, chunk.thumbnails, score)
        results = in_output_order(results, judged)
        samples = definition.samples(chunk.outputs, average) if keep_samples else {}
        sample_names = list(samples)
        for name, values in (results | samples | {"labels": chunk.labels, "unsampled": chunk.unsampled}).items():
            if values is not None:
                _store(arrays, name, values, len(names), data)
        names += chunk.names
        del chunk, results, samples  # or they would be held while the next are computed
    order = np.argsort(np.array(names, np.int64)) if data.padded else slice(len(names))  # texts ran by length
    arrays = {name: values[order] for name, values in arrays.items()}
    names = np.array(names, object)[order].tolist()
    arrays |= {name: arrays[name].swapaxes(0, 1) for name in sample_names}
    labels = arrays.pop("labels", None)
    unsampled = arrays.pop("unsampled", None)
    curve = tuple(_point(count, definition.accuracy(sums)) for count, sums in curve_sums.items() if labels is not None)
    scores = {name: values[order] for name, values in scores.items()}
    strangest = extremes.pop("novelty").highest
    examples = tuple(example for each in extremes.values() for example in each.both_ends)
    return SampledData(
        arrays, scores, reasons(scores, summary), tuple(names), labels, unsampled, curve, examples, strangest
    )


def _point(passes: int, scores: Metrics) -> CurvePoint:
    nll = scores.get("nll")
    return CurvePoint(passes, scores.get("top1"), nll, None if nll is None else -nll, scores.get("rmse"))


def _store(arrays: Feeds, name: str, values: Array, first: int, data: Dataset) -> None:
    """Write `values` straight into the array of all the results, so that no second copy is needed to join them."""
    end = first + len(values)
    if name not in arrays:
        arrays[name] = np.empty((max(data.size or 0, end), *values.shape[1:]), values.dtype)
    whole = arrays[name]
    if whole.shape[1:] != values.shape[1:]:
        raise LrxError(f"{data.title}: its inputs give outputs of different sizes. Sample each size apart.")
    if len(whole) < end:
        whole.resize((end + end // 4, *whole.shape[1:]), refcheck=False)  # no view of it exists yet
    whole[first:end] = values
