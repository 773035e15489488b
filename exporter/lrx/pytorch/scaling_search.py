"""Finding which of a table's columns a model takes standardised, by trying the model on the table."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from lrx.core.tensors import Array

Loss = Callable[[Array], Array]  # from the model's inputs, [N, columns], to each row's loss

_SWEEPS = 3
_SINGLY_TRIED = 128  # columns. Each costs a run of the model; in a wider table the rest go with their kind.
_STANDARD_ERRORS = 3
_RELATIVE_GAIN = 0.02
_ABSOLUTE_GAIN = 0.002


def scaled_columns(raw: Array, standardised: Array, losses: Sequence[Loss]) -> Array:
    """Which columns are standardised, as bools: all, unless the table clearly says otherwise.

    The last of `losses` decides. Those before it only lead the search to a good start.
    """
    everything = np.ones(raw.shape[1], bool)
    flags = np.isin(raw, (0, 1)).all(axis=0)
    whole_numbers = (raw == np.rint(raw)).all(axis=0)
    starts = [everything, ~everything, ~flags, ~whole_numbers]
    most_changed = np.argsort(-np.abs(raw - standardised).mean(axis=0))[:_SINGLY_TRIED]
    for loss in losses:
        measure = partial(_measure, loss, raw, standardised)
        choice = _best(measure, starts)
        for _ in range(_SWEEPS):
            before = choice
            choice = _sweep(measure, choice, most_changed)
            if choice is before:
                break
        starts.append(choice)
    return starts[-1]


def clearly_lower(losses: Array, others: Array) -> bool:
    """Whether `losses` beat `others` by enough to matter and, if there are several rows, by more than chance."""
    if not np.isfinite(others).all():
        return bool(np.isfinite(losses).all())
    gains = others - losses
    chance = _STANDARD_ERRORS * gains.std() / np.sqrt(len(gains))
    return bool(gains.mean() > max(chance, _RELATIVE_GAIN * others.mean() + _ABSOLUTE_GAIN))


def _measure(loss: Loss, raw: Array, standardised: Array, choice: Array) -> Array:
    return loss(np.where(choice, standardised, raw))


def _best(measure: Callable[[Array], Array], choices: Sequence[Array]) -> Array:
    """The first choice, unless a later one is clearly better."""
    best = choices[0]
    lowest = measure(best)
    for choice in choices[1:]:
        if clearly_lower(losses := measure(choice), lowest):
            best = choice
            lowest = losses
    return best


def _sweep(measure: Callable[[Array], Array], choice: Array, columns: Array) -> Array:
    """Change one column at a time, and keep each change that clearly helps."""
    lowest = measure(choice)
    for column in columns:
        changed = choice.copy()
        changed[column] = not changed[column]
        if clearly_lower(losses := measure(changed), lowest):
            choice = changed
            lowest = losses
    return choice
