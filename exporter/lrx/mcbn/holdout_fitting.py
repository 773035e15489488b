"""Fitting the temperature or noise on held-out data, and keeping its uncertainties for rejection thresholds."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tensors import Array
from lrx.data.dataset import Dataset
from lrx.evaluate.eval_model import EvalModel
from lrx.mcbn.bank import Bank
from lrx.mcbn.draws import Schedule
from lrx.mcbn.holdout_results import HoldoutFit, HoldoutResults
from lrx.mcbn.holdout_schedules import Select, merged, selector
from lrx.mcbn.sampler import Chunk, Sampler
from lrx.mcbn.summariser import Summariser, unfitted_summary
from lrx.metrics.rows import per_input
from lrx.metrics.sums import RunningSums
from lrx.runtime.context import Context
from lrx.tasks.prediction import FEWEST_LABELS, Baseline, Fitted, Summary

_MOST_HELD = 2**25  # output numbers held in memory; beyond that, a part of the data is run first, for the fit alone
_MOST_STORED = 2**22  # output numbers in the statistics file
_FEWEST_STORED = 1000  # inputs, unless that is all of them


def fit_holdout(
    eval_model: EvalModel,
    bank: Bank,
    schedules: Sequence[Schedule],
    data: Dataset,
    context: Context,
    earlier: Fitted | None = None,
) -> HoldoutResults:
    """Fit each of the `schedules`, whose recorded draws are those of `bank`, with one run of the model.

    If `data` has no labels, the temperature or noise stays that of `earlier`.
    """
    definition = eval_model.require_prediction()
    union, selectors, complete = merged(bank, schedules)
    sampler = Sampler(eval_model, union, context)
    chunks = sampler.chunks(data, "Sampling the held-out data", unsampled=data.labelled)
    fitted_on: Iterable[Chunk] = ()
    held = None
    if data.size is None or data.size * union.passes * math.prod(eval_model.shape) <= _MOST_HELD:
        held = list(chunks)
        fitted_on = held
    elif data.labelled:
        part = min(max(data.size // 4, definition.inputs_for_fit), data.size)
        fitted_on = sampler.chunks(data, "Fitting to the held-out labels", unsampled=True, at_random=part)

    summaries = [replace(unfitted_summary(eval_model, each.mixing), fitted=earlier or Fitted()) for each in schedules]
    fitters = [_Fitter(summary, select) for summary, select in zip(summaries, selectors, strict=True)]
    unsampled = _Fitter(unfitted_summary(eval_model), _unsampled)
    _add_labelled([*fitters, unsampled], fitted_on, data.title)
    fits = zip(schedules, _fits(fitters, held or chunks), strict=True)
    baseline = definition.fit_baseline(unsampled.terms) if unsampled.terms else Baseline()
    results = HoldoutResults(eval_model.require_task(), {schedule.settings: fit for schedule, fit in fits}, baseline)
    return _with_outputs(results, held, len(bank)) if held and complete else results


def fit_stored_outputs(eval_model: EvalModel, schedule: Schedule, held: HoldoutResults) -> HoldoutFit:
    """Fit a choice among the recorded draws on the outputs that the statistics file holds."""
    assert held.outputs is not None
    chunks = [Chunk(0, held.outputs, held.labels)]
    columns = np.arange(len(schedule.bank)) if schedule.recorded is None else schedule.recorded
    fitter = _Fitter(unfitted_summary(eval_model, schedule.mixing), selector(schedule, columns))
    _add_labelled([fitter], chunks, "--holdout")
    return _fits([fitter], chunks)[0]


@dataclass(frozen=True, eq=False)
class _Fitter:
    """Gathers what one schedule's temperature, or its noise and spread, are fitted to."""

    summary: Summary
    select: Select
    terms: list[Array] = field(default_factory=list)

    def add(self, chunk: Chunk, labels: Array) -> None:
        self.terms.append(self.summary.definition.fit_terms(self.select(chunk), labels, self.summary.mixing))

    def fitted_summary(self) -> Summary:
        return replace(self.summary, fitted=self.summary.definition.fit(self.terms)) if self.terms else self.summary


def _add_labelled(fitters: Sequence[_Fitter], chunks: Iterable[Chunk], title: str) -> None:
    definition = fitters[0].summary.definition
    counts = []
    sums = RunningSums()
    for chunk in chunks:
        if chunk.labels is not None:
            counts.append(definition.count_labels(chunk.labels))
            for fitter in fitters:
                fitter.add(chunk, chunk.labels)
            definition.add_labelled(sums, chunk.outputs[:, 0], chunk.labels)
    definition.accuracy(sums)  # which refuses misnumbered labels
    if counts and sum(counts) < FEWEST_LABELS:
        raise LrxError(
            f"{title}: its {sum(counts)} labels are too few to fit the {definition.fitted_name}, which needs at least "
            f"{FEWEST_LABELS}. Give more held-out data."
        )


def _fits(fitters: Sequence[_Fitter], chunks: Iterable[Chunk]) -> list[HoldoutFit]:
    """Fit the parameters, and then score the chunks with them, since the scores depend on the temperature."""
    summaries = [fitter.fitted_summary() for fitter in fitters]
    # The noise changes no uncertainty, and it may have been fitted on outputs of another size.
    summarisers = [Summariser(replace(each, fitted=Fitted(each.fitted.temperature))) for each in summaries]
    names = summaries[0].definition.uncertainties
    scores: defaultdict[tuple[int, str], list[Array]] = defaultdict(list)
    for chunk in chunks:
        for number, fitter in enumerate(fitters):
            results = summarisers[number](fitter.select(chunk))
            for name in names:
                scores[number, name].append(per_input(results[name]))
    return [
        HoldoutFit(summary.fitted, {name: np.sort(np.concatenate(scores[number, name])) for name in names})
        for number, summary in enumerate(summaries)
    ]


def _unsampled(chunk: Chunk) -> Array:
    assert chunk.unsampled is not None
    return chunk.unsampled[:, None]


def _with_outputs(held: HoldoutResults, chunks: list[Chunk], draws: int) -> HoldoutResults:
    """Add the outputs under the recorded draws, for as many inputs as there is room for, in random order."""
    count = sum(len(chunk.outputs) for chunk in chunks)
    room = _MOST_STORED // chunks[0].outputs[0, :draws].size
    if room < min(count, _FEWEST_STORED) or len({chunk.outputs.shape[1:] for chunk in chunks}) > 1:
        return held
    rows = np.random.default_rng(0).permutation(count)[:room]
    outputs = np.concatenate([chunk.outputs[:, :draws] for chunk in chunks])
    labels = [chunk.labels for chunk in chunks if chunk.labels is not None]
    return replace(held, outputs=outputs[rows], labels=np.concatenate(labels)[rows] if labels else None)
