"""Fitting calibrations on held-out data. All the schedules share one run of the model."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tasks import Task
from lrx.core.tensors import Array
from lrx.data.dataset import Dataset
from lrx.evaluate.eval_model import EvalModel
from lrx.evaluate.fitting import best_temperature, fit_noise, temperature_losses
from lrx.mcbn.bank import Bank
from lrx.mcbn.calibration import Calibration, Holdout, uncertainties
from lrx.mcbn.draws import DEFAULT_PASSES, Method, Schedule, schedule
from lrx.mcbn.sampling import Chunk, Sampler, Summariser, pass_counts, per_input, plain_summary, unfitted_summary
from lrx.mcbn.statistics import Statistics
from lrx.passes.summary import Summary
from lrx.runtime.devices import Device

_FAST_PASSES = 16  # what the manual recommends
_CHEAP = 4e9  # multiply-accumulates in one pass over the held-out data, up to which every method is calibrated
_OUTPUT_COST = 4000  # of calibrating on one output number, in multiply-accumulates
_USUAL_SIZE = 2000  # of held-out data that does not tell its size
_MOST_HELD = 2**25  # output numbers held in memory; beyond that, a part of the data is run first, for the fit alone
_MOST_STORED = 2**22  # output numbers in the statistics file
_FEWEST_STORED = 1000  # inputs, unless that is all of them
_FEWEST_LABELS = 30
_ENOUGH_LABELS = 500  # for a temperature within a few percent

Select = Callable[[Chunk], Array]  # the outputs [N, passes, ...] of one schedule, out of those of several


def usual_schedules(
    statistics: Statistics, eval_model: EvalModel, data: Dataset, macs: float, seed: int
) -> list[Schedule]:
    """What `record` calibrates, the default first. `macs` is about what one pass costs for one input."""
    draws = len(statistics.bank)
    counts = pass_counts(min(DEFAULT_PASSES, draws))[::-1]
    wanted = {Method.SHARED: counts, Method.FAST: [min(_FAST_PASSES, draws)]}
    if (data.size or _USUAL_SIZE) * (macs + _OUTPUT_COST * math.prod(eval_model.shape)) <= _CHEAP:
        wanted[Method.FAST] = sorted({*wanted[Method.FAST], *counts[:3]} - {1})
        wanted[Method.SBN] = pass_counts(DEFAULT_PASSES)
        wanted[Method.INDEPENDENT] = counts
    plans = (
        schedule(statistics, method, passes, each)
        for each in sorted({0, seed})
        for method in (wanted if draws > 1 else [Method.SHARED])
        for passes in wanted[method]
    )
    return list({plan.settings: plan for plan in plans}.values())


def fit_holdout(
    eval_model: EvalModel,
    bank: Bank,
    plans: Sequence[Schedule],
    data: Dataset,
    device: Device,
    batch_size: int,
    earlier: Calibration | None = None,
) -> Holdout:
    """Calibrate each of `plans`, whose recorded draws are those of `bank`.

    If `data` has no labels, the temperature or noise stays that of `earlier`.
    """
    task = plain_summary(eval_model).task
    union, selectors, complete = _merged(bank, plans)
    sampler = Sampler(eval_model, union, device, batch_size)
    chunks = sampler.chunks(data, "Sampling the held-out data", plain=data.labelled)
    fitted_on: Iterable[Chunk] = ()
    held = None
    if data.size is None or data.size * union.passes * math.prod(eval_model.shape) <= _MOST_HELD:
        fitted_on = held = list(chunks)
    elif data.labelled:
        enough = _FEWEST_LABELS if task is Task.SEGMENTATION else _ENOUGH_LABELS
        part = min(max(data.size // 4, enough), data.size)
        fitted_on = sampler.chunks(data, "Fitting to the held-out labels", plain=True, at_random=part)

    pairs = zip(plans, selectors, strict=True)
    fits = [_Fit(unfitted_summary(eval_model, plan), select, earlier) for plan, select in pairs]
    unsampled = _Fit(plain_summary(eval_model), _unsampled)
    calibrations = _calibrate(fits, fitted_on, held or chunks, data.title, also=[unsampled])
    result = Holdout(task, {plan.settings: each for plan, each in zip(plans, calibrations, strict=True)})
    if data.labelled and task is Task.REGRESSION:
        result = replace(result, constant_std=unsampled.rmse())
    elif data.labelled:
        result = replace(result, temperature=unsampled.parameters().temperature)
    return _with_outputs(result, held, len(bank)) if held and complete else result


def calibrate_stored(eval_model: EvalModel, plan: Schedule, held: Holdout) -> Calibration:
    """Calibrate a choice among the recorded draws from the outputs that the statistics file holds."""
    assert held.outputs is not None
    chunks = [Chunk(0, held.outputs, None, held.labels, (), None)]
    columns = np.arange(len(plan.bank)) if plan.recorded is None else plan.recorded
    fit = _Fit(unfitted_summary(eval_model, plan), _selector(plan, columns))
    return _calibrate([fit], chunks, chunks, "--holdout")[0]


class _Fit:
    """Gathers what one schedule's temperature, or its noise and spread, are fitted to."""

    def __init__(self, summary: Summary, select: Select, earlier: Calibration | None = None) -> None:
        self.summary = summary
        self.select = select
        self._earlier = earlier or Calibration()
        self._losses: list[Array] = []
        self._errors: list[Array] = []
        self._stds: list[Array] = []

    def add(self, chunk: Chunk, labels: Array) -> None:
        outputs = self.select(chunk)
        if self.summary.task is Task.REGRESSION:
            mean = outputs.mean(axis=1)
            self._errors.append((labels.reshape(mean.shape) - mean).astype(np.float32))
            self._stds.append(outputs.std(axis=1))
        else:
            self._losses.append(temperature_losses(outputs, labels, self.summary.task, self.summary.mixing))

    def parameters(self) -> Calibration:
        if self._errors:
            noise, spread = fit_noise(np.concatenate(self._errors), np.concatenate(self._stds))
            return Calibration(noise=noise, spread=spread)
        if self._losses:
            return Calibration(np.array(best_temperature(np.sum(self._losses, axis=0))))
        return self._earlier

    def rmse(self) -> Array:
        return np.sqrt(np.mean(np.square(np.concatenate(self._errors), dtype=np.float64), axis=0))


def _calibrate(
    fits: Sequence[_Fit], fitted_on: Iterable[Chunk], scored: Iterable[Chunk], title: str, also: Sequence[_Fit] = ()
) -> list[Calibration]:
    """Fit the parameters first, because the scores depend on the temperature."""
    task = fits[0].summary.task
    counts = []
    for chunk in fitted_on:
        if chunk.labels is not None:
            counts.append(int(np.sum(chunk.labels >= 0)) if task is Task.SEGMENTATION else len(chunk.labels))
            for fit in (*fits, *also):
                fit.add(chunk, chunk.labels)
    if counts and sum(counts) < _FEWEST_LABELS:
        raise LrxError(
            f"{title}: its {sum(counts)} labels are too few to fit the "
            f"{'noise' if task is Task.REGRESSION else 'temperature'}, which needs at least {_FEWEST_LABELS}. "
            "Give more held-out data."
        )
    fitted = [fit.parameters() for fit in fits]
    summarisers = [
        Summariser(replace(fit.summary, temperature=each.temperature)) for fit, each in zip(fits, fitted, strict=True)
    ]
    scores: defaultdict[tuple[int, str], list[Array]] = defaultdict(list)
    for chunk in scored:
        for number, fit in enumerate(fits):
            results = summarisers[number](fit.select(chunk))
            for name in uncertainties(task):
                scores[number, name].append(per_input(results[name]))
    return [
        replace(each, scores={name: np.sort(np.concatenate(scores[number, name])) for name in uncertainties(task)})
        for number, each in enumerate(fitted)
    ]


def _merged(bank: Bank, plans: Sequence[Schedule]) -> tuple[Schedule, list[Select], bool]:
    """The draws of all the plans, each once; each plan's part of them; and whether they start with all of `bank`."""
    if len(plans) == 1:
        return plans[0], [lambda chunk: chunk.outputs], False
    chosen = [plan.recorded for plan in plans if plan.recorded is not None]
    if any(plan.method is Method.INDEPENDENT for plan in plans):
        chosen.append(np.arange(len(bank)))
    recorded = np.unique(np.concatenate([np.empty(0, np.int64), *chosen]))
    draws = [bank.take(recorded[number : number + 1]) for number in range(len(recorded))]
    places = {_identity(draw): place for place, draw in enumerate(draws)}
    selectors = []
    for plan in plans:
        columns = []
        for number in range(len(plan.bank)):
            draw = plan.bank.take(np.array([number]))
            if _identity(draw) not in places:
                places[_identity(draw)] = len(draws)
                draws.append(draw)
            columns.append(places[_identity(draw)])
        selectors.append(_selector(plan, np.array(columns)))
    union = Schedule(Method.SHARED, len(draws), draws[0].followed_by(*draws[1:]), 0)
    return union, selectors, len(recorded) == len(bank)


def _identity(draw: Bank) -> bytes:
    return draw.mean.tobytes() + draw.var.tobytes()


def _selector(plan: Schedule, columns: Array) -> Select:
    """`columns` says where among a chunk's passes each draw of the plan's bank is."""

    def select(chunk: Chunk) -> Array:
        rows = np.arange(len(chunk.outputs))
        return chunk.outputs[rows[:, None], columns[plan.table(chunk.first, len(rows))]]

    return select


def _unsampled(chunk: Chunk) -> Array:
    assert chunk.plain is not None
    return chunk.plain[:, None]


def _with_outputs(held: Holdout, chunks: list[Chunk], draws: int) -> Holdout:
    """Add the outputs under the recorded draws, for as many inputs as there is room for, in random order."""
    count = sum(len(chunk.outputs) for chunk in chunks)
    room = _MOST_STORED // chunks[0].outputs[0, :draws].size
    if room < min(count, _FEWEST_STORED) or len({chunk.outputs.shape[1:] for chunk in chunks}) > 1:
        return held
    rows = np.random.default_rng(0).permutation(count)[:room]
    outputs = np.concatenate([chunk.outputs[:, :draws] for chunk in chunks])
    labels = [chunk.labels for chunk in chunks if chunk.labels is not None]
    return replace(held, outputs=outputs[rows], labels=np.concatenate(labels)[rows] if labels else None)
