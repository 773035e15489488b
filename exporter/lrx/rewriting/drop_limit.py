"""Holding a candidate against `--max-drop`: on one half of the inputs during the search, and on the other at its end.

The inputs are those of `--data`, or else the calibration inputs that were held out.
"""

import math
from dataclasses import dataclass
from itertools import islice

from lrx.core.drop import Drop
from lrx.core.errors import LrxError
from lrx.core.tasks import Task
from lrx.evaluate.compare import Comparison
from lrx.graph.model import Model
from lrx.rewriting.expected_drop import (
    Estimate,
    TopClasses,
    drop_from_divergence,
    expected_drop,
    measure_expected_drop,
    top_classes,
    top_tags,
)
from lrx.rewriting.verify import Judge
from lrx.tasks.tokens import MOST_TAGS

_SEARCH_HALF = 0
_FINAL_HALF = 1
_INPUTS_FOR_ONE_POINT = 100  # of an expected drop, which needs fewer than a counted one
_FINEST = 0.1  # points; no data tells a smaller drop from none


@dataclass(frozen=True)
class Verdict:
    drop: Drop
    passed: bool
    steady: float  # the drop by the least noisy measure plus a standard error, which steers the search
    comparison: Comparison | None = None


@dataclass(frozen=True, eq=False)
class DropLimit:
    allowed: float
    judge: Judge
    source_classes: TopClasses | None  # on the search's half, if the expected drop is used

    def in_search(self, model: Model) -> Verdict:
        """A search picks the luckiest of its candidates, so each must pass by a standard error."""
        if self.source_classes is None:
            drop = _counted(self.judge.on_half(model, _SEARCH_HALF), self.judge)
            return Verdict(drop, drop.within(self.allowed) and self._has_margin(drop), _with_margin(drop))
        expected = self._expected(model, _SEARCH_HALF, self.source_classes, drop_from_divergence)
        if self._only_expected:
            return Verdict(expected, self._has_margin(expected), _with_margin(expected))
        drop = _counted(self.judge.on_half(model, _SEARCH_HALF), self.judge)
        return Verdict(drop, drop.value <= self.allowed and self._has_margin(expected), _with_margin(expected))

    def at_the_end(self, model: Model) -> Verdict:
        judge = self.judge
        if self._only_expected:
            classes = top_classes(judge.source, judge.half(_FINAL_HALF), judge.context)
            expected = self._expected(model, _FINAL_HALF, classes, expected_drop)
            return Verdict(expected, expected.within(self.allowed), expected.value)
        found = judge.on_half(model, _FINAL_HALF)
        drop = _counted(found, judge)
        return Verdict(drop, drop.within(self.allowed), drop.value, found if judge.data else None)

    @property
    def _only_expected(self) -> bool:
        """Otherwise the drop is that of `lrx check`, and the expected one only steers the search."""
        judge = self.judge
        return self.source_classes is not None and judge.data is None and judge.source.task is not Task.TOKENS

    def _expected(self, model: Model, half: int, classes: TopClasses, estimate: Estimate) -> Drop:
        judge = self.judge
        return measure_expected_drop(judge.scored(model), classes, judge.half(half), judge.context, estimate)

    def _has_margin(self, drop: Drop) -> bool:
        return _with_margin(drop) <= max(self.allowed, _FINEST)


def drop_limit(allowed: float, judge: Judge) -> DropLimit:
    """Too little data is refused here, before the work starts."""
    source = judge.source
    source.require_labels_for_drop(judge.data is not None and judge.data.labelled)
    one_answer = source.task in (Task.CLASSIFICATION, Task.BINARY)
    needed = source.definition.inputs_needed(allowed)
    if one_answer and judge.data is None:
        needed = max(math.ceil(_INPUTS_FOR_ONE_POINT / max(allowed, _FINEST)), 40)
    found = sum(1 for _ in islice(judge.distinct_rows(), needed))
    if found < needed:
        where = judge.data.title if judge.data else "the part of --calib that is held out"
        raise LrxError(
            f"--max-drop {allowed:g}: {where} has only {found:,} distinct inputs that are not fitted on, which is too "
            f"few to measure such a drop. It needs at least {needed:,}. Give more, or allow a larger drop."
        )
    if source.task is Task.TOKENS and source.count <= MOST_TAGS:
        return DropLimit(allowed, judge, top_tags(source, judge.half(_SEARCH_HALF), judge.context))
    # On --data without labels the drop is that of plain agreement, as it is in `lrx check`.
    expected = one_answer and (judge.data is None or judge.data.labelled)
    return DropLimit(allowed, judge, top_classes(source, judge.half(_SEARCH_HALF), judge.context) if expected else None)


def _with_margin(drop: Drop) -> float:
    return (drop.value + drop.high) / 2


def _counted(found: Comparison, judge: Judge) -> Drop:
    if found.loss is None:
        raise LrxError(f"--max-drop: {judge.source.definition.no_drop_reason}.")
    return found.loss
