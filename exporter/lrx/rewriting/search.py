"""`--max-drop`: the smallest or the fastest model that loses no more than is allowed.

Each candidate costs a whole fit, so the search makes few. The layers' sensitivities predict how the output's error
grows as the budget shrinks, and each measured drop says how many points that error costs.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lrx.core.drop import Drop
from lrx.core.errors import QualityError
from lrx.core.progress import note
from lrx.lowrank.budget import Budget, least_fraction, plan_within, predicted_error
from lrx.lowrank.plan import RankPlan
from lrx.lowrank.sensitivity import Sensitivity
from lrx.rewriting.drop_limit import DropLimit, Verdict
from lrx.rewriting.options import Optimize
from lrx.rewriting.speedup import Speedup
from lrx.rewriting.stages import Rewritten

Build = Callable[[RankPlan], Rewritten]

_STEPS = 5
_FIRST_STEP = 2 / 3  # of the way from the least that pairs can reach to the whole model
_RETREATS = 2  # more cautious candidates, made when none holds on the inputs that the search has not seen
_AIM = 0.85  # of the allowed drop
_NEAR = 0.7  # of the aim: a candidate that loses this much ends the search
_CHOICES = 15  # fractions whose error is predicted at each step
_LEAST_SAVING = 0.03  # of the budget
_CLEAR_GAIN = 1.3  # a median speed-up that counts even if other load made a few rounds slower


@dataclass(frozen=True)
class Candidate:
    """One model that the search tried."""

    fraction: float | None  # of the weights or the time that its pairs keep; None for precision alone
    drop: Drop  # on the search's half of the inputs
    speedup: Speedup
    bytes: int
    passed: bool
    chosen: bool = False
    set_aside: str | None = None  # why it could not be chosen, although it passed


@dataclass(frozen=True, eq=False)
class Search:
    limit: DropLimit
    optimize: Optimize
    build: Build
    without_pairs: Sequence[Build]  # the ways to lower the precision alone, each more careful than the one before
    budget: Budget
    sensitivity: Sensitivity | None  # None if no layer can be paired


@dataclass(frozen=True, eq=False)
class Found:
    rewritten: Rewritten
    verdict: Verdict  # on the inputs that the search has not seen
    frontier: tuple[Candidate, ...]
    speedup: Speedup


@dataclass(frozen=True, eq=False)
class _Tried:
    candidate: Candidate
    rewritten: Rewritten | None  # None once it has failed
    steady: float


def best_within(search: Search) -> Found:
    tried = list(_precision_alone(search))
    base = tried[-1] if tried else None
    if search.sensitivity and (base is None or tried[0].candidate.passed):
        tried += _with_pairs(search, search.sensitivity, base.steady if base else 0.0)
    last = tried[-1].candidate.drop if tried else None
    given_up: list[_Tried] = []
    for each in _in_order_of_merit(search, tried):
        assert each.rewritten is not None
        verdict = search.limit.at_the_end(each.rewritten.model)
        if verdict.passed:
            if each.candidate.fraction is None:
                note("Lowering the precision alone is best: no model with pairs does better within the allowed drop.")
            frontier = tuple(_judged(search, other, each, given_up) for other in tried)
            return Found(each.rewritten, verdict, frontier, each.candidate.speedup)
        last = verdict.drop
        given_up.append(each)
        note(f"On the inputs that the search has not seen, one model's drop is {last}, so it is given up.")
    wanted = "faster" if search.optimize is Optimize.SPEED else "smaller"
    measured = f" The last drop measured was {last}." if last else ""
    raise QualityError(
        f"--max-drop {search.limit.allowed:g}: no {wanted} model could be shown to lose so little.{measured} "
        "Nothing was written. Allow a larger drop, or give more data to narrow the interval."
    )


def _judged(search: Search, tried: _Tried, chosen: _Tried, given_up: Sequence[_Tried]) -> Candidate:
    reason = None
    if tried in given_up:
        reason = "failed on unseen inputs"
    elif tried.candidate.passed and not _qualifies(search, tried):
        reason = "not clearly faster" if search.optimize is Optimize.SPEED else "no smaller"
    return replace(tried.candidate, chosen=tried is chosen, set_aside=reason)


def _precision_alone(search: Search) -> Iterator[_Tried]:
    for build in search.without_pairs:
        tried = _try(search, None, build(RankPlan()))
        yield tried
        if tried.candidate.passed:
            return


def _with_pairs(search: Search, sensitivity: Sensitivity, base: float) -> Iterator[_Tried]:
    """`base` is the drop without pairs."""
    low = least_fraction(search.budget, sensitivity)
    high = 1.0
    aim = max(_AIM * search.limit.allowed, (base + search.limit.allowed) / 2)
    fraction = float(low + _FIRST_STEP * (high - low))
    for _ in search.limit.judge.context.progress.track(range(_STEPS), "Searching, which may end early"):
        if high - low < _LEAST_SAVING:
            return
        plan = plan_within(search.budget, sensitivity, fraction)
        tried = _try(search, fraction, search.build(plan))
        yield tried
        if tried.candidate.passed and tried.steady >= _NEAR * aim:
            return
        low, high = (low, fraction) if tried.candidate.passed else (fraction, high)
        affordable = predicted_error(sensitivity, plan) * (aim - base) / max(tried.steady - base, 1e-9)
        choices = np.linspace(low, high, _CHOICES + 2)[1:-1]
        errors = (predicted_error(sensitivity, plan_within(search.budget, sensitivity, each)) for each in choices)
        fraction = float(
            next((f for f, error in zip(choices, errors, strict=True) if error <= affordable), choices[-1])
        )
        if not tried.candidate.passed and tried.steady <= aim:  # it failed by a noisier measure, so nothing is known
            fraction = (low + high) / 2


def _in_order_of_merit(search: Search, tried: list[_Tried]) -> Iterator[_Tried]:
    """The candidates that passed, the best first. Further ones with pairs are added to `tried` as they are needed."""
    passed = sorted((each for each in tried if _qualifies(search, each)), key=lambda each: _merit(search, each))
    for index, each in enumerate(reversed(passed), start=1):
        yield each
        fraction = each.candidate.fraction
        last_with_pairs = fraction and all(other.candidate.fraction is None for other in passed[:-index])
        for _ in range(_RETREATS if last_with_pairs and search.sensitivity else 0):
            assert fraction is not None and search.sensitivity is not None
            fraction += (1 - fraction) / 3
            retreat = _try(search, fraction, search.build(plan_within(search.budget, search.sensitivity, fraction)))
            tried.append(retreat)
            if _qualifies(search, retreat) and all(
                _merit(search, retreat) > _merit(search, x) for x in passed[:-index]
            ):
                yield retreat


def _qualifies(search: Search, tried: _Tried) -> bool:
    """Weights that are only stored in int8 run at the source's speed, which a timing shows only within its spread."""
    candidate = tried.candidate
    speedup = candidate.speedup
    no_slower = speedup.high >= 1 if candidate.fraction is None else speedup.low >= 1 or speedup.value >= _CLEAR_GAIN
    smaller = candidate.bytes < search.limit.judge.source_bytes
    return candidate.passed and (smaller if search.optimize is Optimize.SIZE else no_slower)


def _merit(search: Search, tried: _Tried) -> float:
    return tried.candidate.speedup.value if search.optimize is Optimize.SPEED else -tried.candidate.bytes


def _try(search: Search, fraction: float | None, rewritten: Rewritten) -> _Tried:
    verdict = search.limit.in_search(rewritten.model)
    speedup = search.limit.judge.speedup(rewritten.model)
    kept = "With no pairs" if fraction is None else f"At {fraction:.0%} of the {search.budget.unit}"
    note(f"{kept}, the drop is {verdict.drop}, and the speed-up is {speedup.value:.2f}×.")
    candidate = Candidate(fraction, verdict.drop, speedup, rewritten.model.nbytes, verdict.passed)
    return _Tried(candidate, rewritten if verdict.passed else None, verdict.steady)
