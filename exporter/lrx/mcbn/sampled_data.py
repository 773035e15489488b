"""Summarising a data set's passes chunk by chunk, and gathering the results in input order."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tensors import Array, Feeds
from lrx.data.dataset import Dataset
from lrx.mcbn.draws import Method, Schedule, pass_counts
from lrx.mcbn.sampler import Chunk
from lrx.mcbn.summariser import Summariser
from lrx.mcbn.thumbnails import Example, extremes
from lrx.metrics.rows import per_input
from lrx.metrics.sums import RunningSums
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
    names: tuple[str, ...]
    labels: Array | None
    unsampled: Array | None  # the output under the running statistics
    curve: tuple[CurvePoint, ...]
    examples: tuple[Example, ...]  # the most and the least certain inputs, the most certain first

    @property
    def rejected(self) -> float | None:
        """The percentage of the inputs that were rejected, if there is a threshold."""
        return float(100 * np.mean(~self.arrays["accept"])) if "accept" in self.arrays else None


def summarise_chunks(
    chunks: Iterable[Chunk], data: Dataset, schedule: Schedule, summary: Summary, *, keep_samples: bool = False
) -> SampledData:
    definition = summary.definition
    summarise = Summariser(summary)
    average = Summariser(replace(summary, mixing=None, fitted=Fitted(summary.fitted.temperature), reject=None))
    # The passes of `fast` make sense only all together.
    counts = [schedule.passes] if schedule.method is Method.FAST else pass_counts(schedule.passes)
    curve_sums = {count: RunningSums() for count in counts}
    arrays: Feeds = {}
    names: list[str] = []
    examples: list[Example] = []
    sample_names: list[str] = []
    for chunk in chunks:
        results = summarise(chunk.outputs)
        if chunk.labels is not None:
            for count, sums in curve_sums.items():
                scored = results if count == schedule.passes else average(chunk.outputs[:, :count])
                definition.add_summarised(sums, scored, chunk.labels)
                del scored
        if chunk.thumbnails is not None:
            uncertainty = per_input(results[definition.uncertainties[0]])
            examples = extremes(examples, chunk.first, chunk.thumbnails, uncertainty)
        samples = definition.samples(chunk.outputs, average) if keep_samples else {}
        sample_names = list(samples)
        for name, values in (results | samples | {"labels": chunk.labels, "unsampled": chunk.unsampled}).items():
            if values is not None:
                _store(arrays, name, values, len(names), data)
        names += chunk.names
        del chunk, results, samples  # or they would be held while the next are computed
    arrays = {name: values[: len(names)] for name, values in arrays.items()}
    arrays |= {name: arrays[name].swapaxes(0, 1) for name in sample_names}
    labels = arrays.pop("labels", None)
    unsampled = arrays.pop("unsampled", None)
    curve = tuple(_point(count, definition.accuracy(sums)) for count, sums in curve_sums.items() if labels is not None)
    return SampledData(arrays, tuple(names), labels, unsampled, curve, tuple(examples))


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
