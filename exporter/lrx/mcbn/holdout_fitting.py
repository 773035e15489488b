"""Running held-out data, to fit the temperature or noise and to keep the scores that set thresholds and coverage."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from lrx.core.tensors import Array
from lrx.data.dataset import Dataset
from lrx.evaluate.eval_model import EvalModel
from lrx.evaluate.shapes import example_feeds
from lrx.graph.layers import find_layers
from lrx.mcbn.chunk import Chunk
from lrx.mcbn.draws import Method, Schedule, choose_draws
from lrx.mcbn.holdout_results import HoldoutFit, HoldoutResults
from lrx.mcbn.holdout_schedules import merged, selector, unsampled_pass
from lrx.mcbn.sampler import Sampler
from lrx.mcbn.schedule_fit import Fitter, add_labelled, scored_fits
from lrx.mcbn.statistics import Statistics
from lrx.mcbn.summariser import unfitted_summary
from lrx.runtime.context import Context
from lrx.tasks.prediction import Baseline, Fitted

_MOST_HELD = 2**25  # output numbers held in memory; beyond that, a part of the data is run first, for the fit alone
_MOST_STORED = 2**22  # output numbers in the statistics file
_FEWEST_STORED = 1000  # inputs, unless that is all of them


def fit_holdout(
    eval_model: EvalModel,
    statistics: Statistics,
    schedules: Sequence[Schedule],
    data: Dataset,
    context: Context,
    earlier: Fitted | None = None,
) -> HoldoutResults:
    """Fit each of the `schedules` with one run of the model.

    If `data` has no labels, the temperature or noise stays that of `earlier`.
    """
    definition = eval_model.require_prediction()
    unions, selectors, complete = merged(statistics.bank, schedules)
    sampler = Sampler(eval_model, unions, statistics.novelty, context)
    chunks = sampler.chunks(data, "Running the held-out data", unsampled=data.labelled)
    fitted_on: Iterable[Chunk] = ()
    held = None
    passes = 1 + sum(union.passes for union in unions)
    if data.size is None or data.size * passes * math.prod(eval_model.shape) <= _MOST_HELD:
        held = list(chunks)
        fitted_on = held
    elif data.labelled:
        part = min(max(data.size // 4, definition.inputs_for_fit), data.size)
        fitted_on = sampler.chunks(data, "Fitting to the held-out labels", unsampled=True, at_random=part)

    summaries = [replace(unfitted_summary(eval_model, each), fitted=earlier or Fitted()) for each in schedules]
    fitters = [Fitter(summary, select) for summary, select in zip(summaries, selectors, strict=True)]
    unsampled = Fitter(unfitted_summary(eval_model, choose_draws(statistics, Method.PLAIN, 1, 0)), unsampled_pass)
    add_labelled([*fitters, unsampled], fitted_on, data.title)
    fits, distances = scored_fits(fitters, held or chunks)
    return HoldoutResults(
        eval_model.require_task(),
        {schedule.settings: fit for schedule, fit in zip(schedules, fits, strict=True)},
        definition.fit_baseline(unsampled.terms) if unsampled.terms else Baseline(),
        distances,
        _stored(held, len(statistics.bank)) if held and complete and not _outputs_reveal_inputs(eval_model) else None,
    )


def fit_stored_outputs(eval_model: EvalModel, schedule: Schedule, held: HoldoutResults) -> HoldoutFit:
    """Fit a choice among the recorded draws on the outputs that the statistics file holds."""
    assert held.stored is not None
    columns = np.arange(len(schedule.bank)) if schedule.recorded is None else schedule.recorded
    fitter = Fitter(unfitted_summary(eval_model, schedule), selector(schedule, columns))
    add_labelled([fitter], [held.stored], "--holdout")
    (fit,), _ = scored_fits([fitter], [held.stored], held.distances)
    return fit


def _outputs_reveal_inputs(eval_model: EvalModel) -> bool:
    """One layer is easily undone. A map or a regression that is as large as the input may be a copy of it."""
    definition = eval_model.require_prediction()
    inputs = sum(values[:1].size for values in example_feeds(eval_model.model).values() if values.ndim)
    may_be_a_copy = math.prod(eval_model.shape) >= inputs and (definition.has_pixels or not definition.has_classes)
    return may_be_a_copy or len(find_layers(eval_model.model)) < 2


def _stored(chunks: list[Chunk], draws: int) -> Chunk | None:
    """The outputs under the recorded draws, for as many inputs as there is room for, in random order."""
    count = sum(len(chunk.outputs) for chunk in chunks)
    room = _MOST_STORED // chunks[0].outputs[0, :draws].size
    if room < min(count, _FEWEST_STORED) or len({chunk.outputs.shape[1:] for chunk in chunks}) > 1:
        return None
    rows = np.random.default_rng(0).permutation(count)[:room]

    def chosen(name: str) -> Array | None:
        parts = [getattr(chunk, name) for chunk in chunks]
        return None if parts[0] is None else np.concatenate(parts)[rows]

    outputs = np.concatenate([chunk.outputs[:, :draws] for chunk in chunks])[rows]
    return Chunk(0, outputs, chosen("labels"), chosen("unsampled"), chosen("distances"))
