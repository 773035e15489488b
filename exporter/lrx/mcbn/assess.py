"""Collecting a run's results, and scoring them beside the unsampled model."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tasks import Task
from lrx.core.tensors import Array, Feeds
from lrx.data.dataset import Dataset
from lrx.evaluate.quality import Detection, Quality, class_quality, detection, regression_quality
from lrx.evaluate.scores import Tally, log_of_probs, log_probs
from lrx.mcbn.calibration import Holdout, uncertainties
from lrx.mcbn.draws import Method
from lrx.mcbn.sampling import Chunk, Sampler, Summariser, pass_counts, per_input, plain_summary
from lrx.passes.summary import Summary

_SHOWN = 8  # inputs kept from each end of the uncertainty's range
_PIECE = 2**19  # numbers scored at a time


@dataclass(frozen=True)
class Passes:
    """The scores from the first few passes alone."""

    passes: int
    top1: float | None
    nll: float | None
    pll: float | None
    rmse: float | None


@dataclass(frozen=True, eq=False)
class Example:
    index: int
    uncertainty: float
    picture: Array  # [height, width, channels], as it was fed


@dataclass(frozen=True, eq=False)
class Collected:
    arrays: Feeds  # the summary's results, in input order
    names: tuple[str, ...]
    labels: Array | None
    plain: Array | None  # the unsampled model's output
    curve: tuple[Passes, ...]
    examples: tuple[Example, ...]  # the most and the least certain inputs, the most certain first


def collect(
    sampler: Sampler, summary: Summary, data: Dataset, title: str, *, plain: bool, keep_samples: bool, pictures: bool
) -> Collected:
    task, passes = summary.task, sampler.schedule.passes
    summarise = Summariser(summary)
    average = Summariser(replace(plain_summary(sampler.eval_model), temperature=summary.temperature))
    # The passes of `fast` make sense only all together.
    tallies = {n: Tally(task) for n in ([passes] if sampler.schedule.method is Method.FAST else pass_counts(passes))}
    arrays: Feeds = {}
    names: list[str] = []
    examples: list[Example] = []
    for chunk in sampler.chunks(data, title, plain=plain, pictures=pictures):
        results = summarise(chunk.outputs)
        if chunk.labels is not None:
            for count, tally in tallies.items():
                _score(tally, task, results if count == passes else average(chunk.outputs[:, :count]), chunk.labels)
        examples = _extremes(examples, chunk, len(names), per_input(results[uncertainties(task)[0]]))
        extras = {"labels": chunk.labels, "plain": chunk.plain}
        for name, values in (results | extras | (_samples(chunk, task, average) if keep_samples else {})).items():
            if values is not None:
                _store(arrays, name, values, len(names), data)
        names += chunk.names
        del chunk, results  # or they would be held while the next are computed
    arrays = {name: values[: len(names)] for name, values in arrays.items()}
    arrays |= {name: arrays[name].swapaxes(0, 1) for name in ("samples", "logits") if name in arrays}
    labels, unsampled = arrays.pop("labels", None), arrays.pop("plain", None)
    curve = () if labels is None else tuple(_point(count, tally) for count, tally in tallies.items())
    return Collected(arrays, tuple(names), labels, unsampled, curve, tuple(examples))


def qualities(run: Collected, task: Task, held: Holdout | None) -> tuple[Quality, ...]:
    """MCBN first, then what it must beat."""
    labels, plain = run.labels, run.plain
    if labels is None or plain is None:
        return ()
    if task is Task.REGRESSION:
        std = held.constant_std if held else None
        baseline = regression_quality("unsampled" if std is None else "constant uncertainty", plain, std, labels)
        return regression_quality("MCBN", run.arrays["mean"], run.arrays.get("std"), labels), baseline

    def scored(name: str, values: Array, logs: Callable[[Array], Array]) -> Quality:
        return class_quality(name, task, ((logs(values[rows]), labels[rows]) for rows in _pieces(values)))

    found = [
        scored("MCBN", run.arrays["probs"], lambda probs: log_of_probs(probs, task)),
        scored("unsampled", plain, lambda logits: log_probs(logits, task)),
    ]
    if held and held.temperature is not None:
        temperature = float(held.temperature)
        found.append(scored("temperature scaling", plain, lambda logits: log_probs(logits, task, temperature)))
    return tuple(found)


def detections(ordinary: Collected, odd: Collected, task: Task) -> tuple[Detection, ...]:
    """How well each uncertainty, and the unsampled model's top probability, singles out the odd inputs."""
    found = [detection(s, per_input(ordinary.arrays[s]), per_input(odd.arrays[s])) for s in uncertainties(task)]
    if task is not Task.REGRESSION and ordinary.plain is not None and odd.plain is not None:
        found.append(detection("max softmax (unsampled)", _doubt(ordinary.plain, task), _doubt(odd.plain, task)))
    return tuple(found)


def _doubt(logits: Array, task: Task) -> Array:
    tops = (
        np.exp(log_probs(logits[rows], task).max(axis=1)).reshape(len(logits[rows]), -1) for rows in _pieces(logits)
    )
    return np.concatenate([1 - top.mean(axis=1) for top in tops])


def _pieces(values: Array) -> Iterator[slice]:
    step = max(_PIECE // values[0].size, 1)
    return (slice(start, start + step) for start in range(0, len(values), step))


def _score(tally: Tally, task: Task, results: Feeds, labels: Array) -> None:
    if task is Task.REGRESSION:
        tally.score(results["mean"], labels)
        return
    for rows in _pieces(results["probs"]):
        tally.score_logs(log_of_probs(results["probs"][rows], task), labels[rows])


def _point(count: int, tally: Tally) -> Passes:
    scores = tally.accuracy
    return Passes(count, scores.top1, scores.nll, None if scores.nll is None else -scores.nll, scores.rmse)


def _samples(chunk: Chunk, task: Task, average: Summariser) -> Feeds:
    outputs = chunk.outputs
    if task is Task.REGRESSION:
        return {"samples": outputs}
    each = average(outputs.reshape(-1, 1, *outputs.shape[2:]))["probs"]
    return {"samples": each.reshape(outputs.shape), "logits": outputs}


def _extremes(kept: list[Example], chunk: Chunk, first: int, uncertainty: Array) -> list[Example]:
    if chunk.pictures is None:
        return kept
    fresh = [Example(first + i, float(value), chunk.pictures[i].copy()) for i, value in enumerate(uncertainty)]
    ranked = sorted(kept + fresh, key=lambda example: example.uncertainty)
    return ranked if len(ranked) <= 2 * _SHOWN else ranked[:_SHOWN] + ranked[-_SHOWN:]


def _store(arrays: Feeds, name: str, values: Array, first: int, data: Dataset) -> None:
    """Write `values` into their place among all the results, which so exist only once."""
    end = first + len(values)
    if name not in arrays:
        arrays[name] = np.empty((max(data.size or 0, end), *values.shape[1:]), values.dtype)
    whole = arrays[name]
    if whole.shape[1:] != values.shape[1:]:
        raise LrxError(f"{data.title}: its inputs give outputs of different sizes. Sample each size apart.")
    if len(whole) < end:
        whole.resize((end + end // 4, *whole.shape[1:]), refcheck=False)  # no view of it exists yet
    whole[first:end] = values
