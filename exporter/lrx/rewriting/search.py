"""`--max-drop`: the smallest model that loses no more than is allowed."""

from collections.abc import Callable
from itertools import islice

from lrx.core.drop import Drop
from lrx.core.errors import LrxError, QualityError
from lrx.core.progress import note
from lrx.evaluate.compare import Comparison
from lrx.rewriting.stages import Rewritten
from lrx.rewriting.verify import Judge

_STEPS = 5
_SEARCH_HALF = 0
_FINAL_HALF = 1


def require_enough_data(judge: Judge, allowed: float) -> None:
    """Asked before the work starts, so that a long search does not end in a refusal."""
    assert judge.data is not None
    judge.source.require_labels_for_drop(judge.data.labelled)
    needed = judge.source.definition.inputs_needed(allowed)
    found = sum(1 for _ in islice(judge.distinct_rows(), needed))
    if found < needed:
        raise LrxError(
            f"--max-drop {allowed:g}: {judge.data.title} has only {found:,} distinct inputs that are not fitted on, "
            f"which is too few to measure such a drop. Give at least {needed:,}, or allow a larger drop."
        )


def smallest_within(
    allowed: float, build: Callable[[float], Rewritten], least: float, judge: Judge
) -> tuple[Rewritten, Comparison]:
    """Bisect the fraction of the weights on one half of the data, and confirm the answer on the other half.

    `build` makes the model that keeps a fraction, and `least` is the smallest that it can keep.
    """
    low = least
    high = 1.0
    passed: list[Rewritten] = []
    for _ in range(_STEPS):
        fraction = (low + high) / 2
        candidate = build(fraction)
        drop = _drop(judge.on_half(candidate.model, _SEARCH_HALF))
        note(f"At {fraction:.1%} of the weights, the drop is {drop}.")
        if _safely_within(drop, allowed):
            passed.append(candidate)
            high = fraction
        else:
            low = fraction
    for candidate in reversed(passed):
        measured = judge.on_half(candidate.model, _FINAL_HALF)
        if _drop(measured).within(allowed):
            return candidate, measured
        drop = _drop(measured)
        note(f"On the other half of the data, that model's drop is {drop}, so it is given up.")
    raise QualityError(
        f"--max-drop {allowed:g}: no smaller model could be shown to lose so little. The last drop measured was "
        f"{drop}. Nothing was written. Allow a larger drop, or give more --data to narrow the interval."
    )


def _safely_within(drop: Drop, allowed: float) -> bool:
    """A search picks the luckiest of its candidates, so each must pass by a standard error."""
    return drop.within(allowed) and (drop.value + drop.high) / 2 <= max(allowed, 0.1)


def _drop(found: Comparison) -> Drop:
    if found.loss is None:
        raise LrxError("--max-drop: the source model makes no error on the data, so its RMSE cannot rise by a share.")
    return found.loss
