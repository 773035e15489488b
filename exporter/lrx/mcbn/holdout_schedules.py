"""Which schedules `record` fits on held-out data, and how they all share one run of the model."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lrx.core.tensors import Array
from lrx.data.dataset import Dataset
from lrx.evaluate.eval_model import EvalModel
from lrx.mcbn.bank import Bank
from lrx.mcbn.chunk import Chunk
from lrx.mcbn.draws import DEFAULT_PASSES, Method, Schedule, choose_draws, pass_counts
from lrx.mcbn.schedule_fit import Select
from lrx.mcbn.statistics import Statistics

_FAST_PASSES = 16  # what the manual recommends
_CHEAP = 4e9  # multiply-accumulates in one pass over the held-out data, up to which every method is fitted
_OUTPUT_COST = 4000  # of fitting on one output number, in multiply-accumulates
_USUAL_SIZE = 2000  # of held-out data that does not tell its size


def usual_schedules(
    statistics: Statistics, eval_model: EvalModel, data: Dataset, macs: float, seed: int
) -> list[Schedule]:
    """The schedules to fit, the default first. `macs` is about what one pass costs for one input."""
    plain = choose_draws(statistics, Method.PLAIN, 1, 0)
    draws = len(statistics.bank)
    if not draws:
        return [plain]
    counts = pass_counts(min(DEFAULT_PASSES, draws))[::-1]
    wanted = {Method.SHARED: counts, Method.FAST: [min(_FAST_PASSES, draws)]}
    in_int8 = [(Method.FAST, min(_FAST_PASSES, draws))]
    if (data.size or _USUAL_SIZE) * (macs + _OUTPUT_COST * math.prod(eval_model.shape)) <= _CHEAP:
        wanted[Method.FAST] = sorted({*wanted[Method.FAST], *counts[:3]} - {1})
        wanted[Method.SBN] = pass_counts(DEFAULT_PASSES)
        wanted[Method.INDEPENDENT] = counts
        in_int8 += [(Method.SHARED, passes) for passes in counts]
    schedules = [
        choose_draws(statistics, method, passes, each)
        for each in sorted({0, seed})
        for method in (wanted if draws > 1 else [Method.SHARED])
        for passes in wanted[method]
    ]
    if statistics.int8 and statistics.int8.layers:
        schedules += [replace(x, int8=statistics.int8) for x in schedules if (x.method, x.passes) in in_int8]
    return list({schedule.settings: schedule for schedule in (*schedules, plain)}.values())


def merged(bank: Bank, schedules: Sequence[Schedule]) -> tuple[list[Schedule], list[Select], bool]:
    """For each precision a schedule that runs each draw of the `schedules` once, and for each of those a selector.

    The third result says whether the first merged schedule starts with all of `bank`.
    """
    sampled = [schedule for schedule in schedules if schedule.sampled]
    selectors: dict[Schedule, Select] = dict.fromkeys(schedules, unsampled_pass)
    if len(sampled) == 1:
        selectors[sampled[0]] = lambda chunk: chunk.outputs
        return sampled, list(selectors.values()), False
    unions: list[Schedule] = []
    for int8 in dict.fromkeys(schedule.int8 for schedule in sampled):
        alike = [schedule for schedule in sampled if schedule.int8 is int8]
        draws, columns = _union(bank, alike)
        earlier = sum(union.passes for union in unions)
        selectors |= {each: selector(each, earlier + places) for each, places in zip(alike, columns, strict=True)}
        unions.append(Schedule(Method.SHARED, len(draws), draws, 0, int8=int8))
    complete = bool(unions) and np.array_equal(unions[0].bank.mean[: len(bank)], bank.mean)
    return unions, list(selectors.values()), complete


def _union(bank: Bank, schedules: Sequence[Schedule]) -> tuple[Bank, list[Array]]:
    """The distinct draws, with the recorded ones first and in order, and where among them each schedule's are."""
    chosen = [schedule.recorded for schedule in schedules if schedule.recorded is not None]
    if any(schedule.method is Method.INDEPENDENT for schedule in schedules):
        chosen.append(np.arange(len(bank)))
    recorded = np.unique(np.concatenate([np.empty(0, np.int64), *chosen]))
    draws = [bank.take(recorded[number : number + 1]) for number in range(len(recorded))]
    places = {_identity(draw): place for place, draw in enumerate(draws)}
    all_columns = []
    for schedule in schedules:
        columns = []
        for number in range(len(schedule.bank)):
            draw = schedule.bank.take(np.array([number]))
            if _identity(draw) not in places:
                places[_identity(draw)] = len(draws)
                draws.append(draw)
            columns.append(places[_identity(draw)])
        all_columns.append(np.array(columns))
    return draws[0].followed_by(*draws[1:]), all_columns


def _identity(draw: Bank) -> bytes:
    return draw.mean.tobytes() + draw.var.tobytes()


def selector(schedule: Schedule, columns: Array) -> Select:
    """`columns` says where among a chunk's passes each draw of the schedule's bank is."""

    def select(chunk: Chunk) -> Array:
        rows = np.arange(len(chunk.outputs))
        return chunk.outputs[rows[:, None], columns[schedule.table(chunk.first, len(rows))]]

    return select


def unsampled_pass(chunk: Chunk) -> Array:
    assert chunk.unsampled is not None
    return chunk.unsampled[:, None]
