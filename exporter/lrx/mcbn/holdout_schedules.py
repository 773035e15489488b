"""Which schedules `record` fits on held-out data, and how they all share one run of the model."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from lrx.core.tensors import Array
from lrx.data.dataset import Dataset
from lrx.evaluate.eval_model import EvalModel
from lrx.mcbn.bank import Bank
from lrx.mcbn.draws import DEFAULT_PASSES, Method, Schedule, choose_draws, pass_counts
from lrx.mcbn.sampler import Chunk
from lrx.mcbn.statistics import Statistics

_FAST_PASSES = 16  # what the manual recommends
_CHEAP = 4e9  # multiply-accumulates in one pass over the held-out data, up to which every method is fitted
_OUTPUT_COST = 4000  # of fitting on one output number, in multiply-accumulates
_USUAL_SIZE = 2000  # of held-out data that does not tell its size

Select = Callable[[Chunk], Array]  # the outputs [N, passes, ...] of one schedule, out of those of several


def usual_schedules(
    statistics: Statistics, eval_model: EvalModel, data: Dataset, macs: float, seed: int
) -> list[Schedule]:
    """The schedules to fit, the default first. `macs` is about what one pass costs for one input."""
    draws = len(statistics.bank)
    counts = pass_counts(min(DEFAULT_PASSES, draws))[::-1]
    wanted = {Method.SHARED: counts, Method.FAST: [min(_FAST_PASSES, draws)]}
    if (data.size or _USUAL_SIZE) * (macs + _OUTPUT_COST * math.prod(eval_model.shape)) <= _CHEAP:
        wanted[Method.FAST] = sorted({*wanted[Method.FAST], *counts[:3]} - {1})
        wanted[Method.SBN] = pass_counts(DEFAULT_PASSES)
        wanted[Method.INDEPENDENT] = counts
    schedules = (
        choose_draws(statistics, method, passes, each)
        for each in sorted({0, seed})
        for method in (wanted if draws > 1 else [Method.SHARED])
        for passes in wanted[method]
    )
    return list({schedule.settings: schedule for schedule in schedules}.values())


def merged(bank: Bank, schedules: Sequence[Schedule]) -> tuple[Schedule, list[Select], bool]:
    """One schedule that runs each draw of the `schedules` once, and for each of them a selector of its own passes.

    The third result says whether the merged schedule starts with all of `bank`.
    """
    if len(schedules) == 1:
        return schedules[0], [lambda chunk: chunk.outputs], False
    chosen = [schedule.recorded for schedule in schedules if schedule.recorded is not None]
    if any(schedule.method is Method.INDEPENDENT for schedule in schedules):
        chosen.append(np.arange(len(bank)))
    recorded = np.unique(np.concatenate([np.empty(0, np.int64), *chosen]))
    draws = [bank.take(recorded[number : number + 1]) for number in range(len(recorded))]
    places = {_identity(draw): place for place, draw in enumerate(draws)}
    selectors = []
    for schedule in schedules:
        columns = []
        for number in range(len(schedule.bank)):
            draw = schedule.bank.take(np.array([number]))
            if _identity(draw) not in places:
                places[_identity(draw)] = len(draws)
                draws.append(draw)
            columns.append(places[_identity(draw)])
        selectors.append(selector(schedule, np.array(columns)))
    union = Schedule(Method.SHARED, len(draws), draws[0].followed_by(*draws[1:]), 0)
    return union, selectors, len(recorded) == len(bank)


def _identity(draw: Bank) -> bytes:
    return draw.mean.tobytes() + draw.var.tobytes()


def selector(schedule: Schedule, columns: Array) -> Select:
    """`columns` says where among a chunk's passes each draw of the schedule's bank is."""

    def select(chunk: Chunk) -> Array:
        rows = np.arange(len(chunk.outputs))
        return chunk.outputs[rows[:, None], columns[schedule.table(chunk.first, len(rows))]]

    return select
