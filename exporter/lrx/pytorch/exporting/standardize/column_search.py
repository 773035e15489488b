"""Finding which of a table's columns a model takes standardised, by trying the model on the table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from lrx.core.tensors import Array

Loss = Callable[[Array], Array]  # from the model's inputs, [N, columns], to each row's loss
_Measure = Callable[[Array], Array]  # the same, from one bool for each column: whether it is standardised

_SWEEPS = 3
_SINGLY_TRIED = 128  # columns. Each costs runs of the model; in a wider table the rest go with their kind.
_RESTARTS = 8
_OTHER_ANSWERS = 0.08  # a mean change in the rows' losses, where 1 is the loss of a model that has learnt nothing
_STANDARD_ERRORS = 3
_RELATIVE_GAIN = 0.02
_ABSOLUTE_GAIN = 0.002
_LONE_LOSS_NOISE = 0.06  # running statistics are an average of a few batches, taken while the weights still moved


@dataclass(frozen=True)
class ColumnScaling:
    scaled: Array  # one bool for each column
    doubtful: tuple[int, ...] = ()  # columns that matter to the model, but that the table cannot settle


def scaled_columns(raw: Array, standardised: Array, losses: Sequence[Loss]) -> ColumnScaling:
    """All columns, unless the table clearly prefers another usual rule, or else a choice that follows no rule.

    The last of `losses` decides. Those before it only lead the search to a good start.
    """
    everything = np.ones(raw.shape[1], bool)
    columns = np.argsort(-np.abs(raw - standardised).mean(axis=0))[:_SINGLY_TRIED]
    measures = [partial(_measure, loss, raw, standardised) for loss in losses]
    measure = measures[-1]
    by_rule = _first_unless_beaten(measure, usual_rules(raw))
    found = _search(measures, [everything, ~everything, by_rule], columns)
    if _other_answers(measure(found), measure(by_rule)):
        # Several raw columns make local minima, since correcting one of them alone need not help.
        random_choices = np.random.default_rng(0).random((_RESTARTS, len(found))) < 0.5
        found = _search(measures, [found, *random_choices], columns)
    best = _simplified(measure, found, by_rule)
    if clearly_lower(measure(best), measure(by_rule)):
        return ColumnScaling(best, _doubtful(measure, best, columns))
    if _other_answers(measure(found), measure(by_rule)):
        return ColumnScaling(by_rule, tuple(np.flatnonzero(found != by_rule).tolist()))
    return ColumnScaling(by_rule)


def usual_rules(raw: Array) -> list[Array]:
    """Which columns people standardise: all, none, all but the flags, or all but the whole numbers."""
    everything = np.ones(raw.shape[1], bool)
    flags = np.asarray(np.isin(raw, (0, 1)).all(axis=0))
    whole_numbers = (raw == np.rint(raw)).all(axis=0)
    return [everything, ~everything, ~flags, ~whole_numbers]


def _search(measures: Sequence[_Measure], starts: Sequence[Array], columns: Array) -> Array:
    """The best choice that can be reached from any of `starts`."""
    ends = []
    for choice in np.unique(starts, axis=0):
        for guide in measures:
            choice = _descend(guide, choice, columns)
        ends.append(choice)
    return min(ends, key=lambda choice: _mean(measures[-1](choice)))


def _other_answers(losses: Array, others: Array) -> bool:
    """Whether the rows' losses differ so much that the model must be answering differently."""
    return bool(np.abs(losses - others).mean() > _OTHER_ANSWERS)


def clearly_lower(losses: Array, others: Array) -> bool:
    """Whether `losses` beat `others` by enough to matter, and by more than chance."""
    if not np.isfinite(others).all():
        return bool(np.isfinite(losses).all())
    gains = others - losses
    chance = _STANDARD_ERRORS * gains.std() / np.sqrt(len(gains)) if len(gains) > 1 else _LONE_LOSS_NOISE
    return bool(gains.mean() > max(chance, _least_gain(others)))


def _least_gain(losses: Array) -> float:
    return float(_RELATIVE_GAIN * losses.mean() + _ABSOLUTE_GAIN)


def _mean(losses: Array) -> float:
    return float(np.nan_to_num(losses.mean(), nan=np.inf))


def _measure(loss: Loss, raw: Array, standardised: Array, choice: Array) -> Array:
    return loss(np.where(choice, standardised, raw))


def _flipped(choice: Array, column: int) -> Array:
    return choice ^ (np.arange(len(choice)) == column)


def _first_unless_beaten(measure: _Measure, choices: Sequence[Array]) -> Array:
    best = choices[0]
    for choice in choices[1:]:
        if clearly_lower(measure(choice), measure(best)):
            best = choice
    return best


def _descend(measure: _Measure, choice: Array, columns: Array) -> Array:
    """Change one column at a time, and keep each change that helps."""
    lowest = _mean(measure(choice))
    for _ in range(_SWEEPS):
        before = choice
        for column in columns:
            if (loss := _mean(measure(changed := _flipped(choice, column)))) < lowest:
                choice = changed
                lowest = loss
        if choice is before:
            break
    return choice


def _simplified(measure: _Measure, choice: Array, rule: Array) -> Array:
    """`choice`, without those of its departures from `rule` that the table does not clearly ask for."""
    lowest = measure(choice)
    for column in np.flatnonzero(choice != rule)[:_SINGLY_TRIED]:
        if not clearly_lower(lowest, measure(undone := _flipped(choice, column))):
            choice = undone
    return choice


def _doubtful(measure: _Measure, choice: Array, columns: Array) -> tuple[int, ...]:
    """The columns whose other scaling gives other answers, and yet fits about as well."""
    losses = measure(choice)
    others = {int(column): measure(_flipped(choice, column)) for column in sorted(columns)}
    return tuple(
        column
        for column, other in others.items()
        if np.abs(other - losses).mean() > _least_gain(losses) and not clearly_lower(losses, other)
    )
