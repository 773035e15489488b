"""Rows of activations around one layer, gathered as the calibration batches walk past it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tensors import Array
from lrx.graph.layers import Layer
from lrx.graph.tails import Tail
from lrx.lowrank.rows import input_rows, output_rows, positions

_MOST_NUMBERS = 200_000_000  # in any one matrix of rows
_FEWEST_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class Observed:
    x: Array  # [rows, features], centred
    mean: Array  # [features], of x
    beside: list[Array]  # [rows, outputs] each
    worth: float  # how many independent rows these are worth, given that some are repeats


def observe(
    layer: Layer,
    batches: Iterable[tuple[Array, Sequence[Array]]],
    count: int,
    lead: float,
    rng: np.random.Generator,
    effort: float = 1.0,
) -> Observed:
    """Sample the same positions from the layer's input and from tensors shaped like its output, in `count` batches.

    A share `lead` of the rows are first tokens.
    """
    features = layer.size // layer.shape[0]
    wanted = min(effort * max(30 * features, _FEWEST_ROWS), _MOST_NUMBERS // max(features, layer.shape[0]))
    quota, filled, repeats = max(int(wanted) // count, 1), 0, 0
    stores: list[Array] = []
    for x, outputs in batches:
        available = positions(layer, outputs[0])
        chosen = _choose(outputs[0].shape, available, quota, lead, rng)
        repeats += int(np.square(np.unique(chosen, return_counts=True)[1]).sum())
        parts = [input_rows(layer, x, outputs[0].shape, chosen), *(output_rows(layer, y, chosen) for y in outputs)]
        stores = stores or [np.empty((quota * count, part.shape[1]), np.float32) for part in parts]
        for store, part in zip(stores, parts, strict=True):
            store[filled : filled + len(part)] = part
        filled += len(chosen)
    rows, *beside = (store[:filled] for store in stores)
    mean = rows.mean(axis=0, dtype=np.float64)
    if not np.isfinite(mean).all():
        raise LrxError(f"{layer.name}: its input holds NaN or infinity. Check the calibration data's preprocessing.")
    rows -= mean.astype(np.float32)
    return Observed(rows, mean, beside, filled**2 / repeats)


def _choose(shape: tuple[int, ...], available: int, quota: int, lead: float, rng: np.random.Generator) -> Array:
    """Up to `quota` positions, of which a share `lead` are repeats of each sequence's first token."""
    count = min(quota, available)
    firsts = np.empty(0, np.int64)
    if lead:
        firsts = np.resize(rng.permutation(shape[0]) * shape[1], round(lead * count))
    return np.sort(np.concatenate([firsts, rng.choice(available, count - len(firsts), replace=False)]))


def channel_weights(tail: Tail) -> Array:
    """The scale in which each output channel's error counts, kept away from zero so that it can be divided out."""
    floor = 1e-4 * (np.abs(tail.scale).max() or 1.0)
    return np.where(np.abs(tail.scale) < floor, floor, tail.scale)


def joining(sizes: Sequence[int], batches: int, memory: int) -> Mapping[int, int]:
    """How many batches walk to each stop. More join where the activations have become, and stay, small enough."""
    counts, count = {}, 1
    for index in range(len(sizes)):
        room = min(memory // max(*sizes[index:], 1), batches)
        count = room if room >= min(1.3 * count, batches) else count  # joining costs a run from the inputs
        counts[index] = count = max(count, 1)
    return counts
