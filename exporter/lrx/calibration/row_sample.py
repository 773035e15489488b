"""A random sample of the rows that a layer multiplies, gathered as the calibration batches pass it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from lrx.calibration.rows import input_rows, output_rows, positions
from lrx.core.errors import LrxError
from lrx.core.tensors import Array
from lrx.data.threads import prefetched
from lrx.graph.layers import Layer

_MOST_NUMBERS = 200_000_000  # in any one matrix of rows
_FEWEST_ROWS = 36_000
_ROWS_PER_FEATURE = 24


@dataclass(frozen=True, eq=False)
class RowSample:
    x: Array  # [rows, features], centred
    mean: Array  # [features], of x
    outputs: dict[str, Array]  # [rows, outputs] each, at the same positions
    effective_rows: float  # how many independent rows these amount to, given that some are repeats


def sample_rows(
    layer: Layer,
    batches: Iterable[tuple[Array, Mapping[str, Array]]],
    count: int,
    first_token_share: float,
    rng: np.random.Generator,
    effort: float = 1.0,
) -> RowSample:
    """Sample the same positions from the layer's input and from named tensors shaped like its output.

    `batches` gives `count` pairs of those. `effort` scales the number of rows.
    """
    features = layer.size // layer.shape[0]
    wanted = min(
        effort * max(_ROWS_PER_FEATURE * features, _FEWEST_ROWS), _MOST_NUMBERS // max(features, layer.shape[0])
    )
    quota = max(int(wanted) // count, 1)
    x_rows = np.empty((quota * count, features), np.float32)
    stores: dict[str, Array] = {}
    filled = 0
    repeats = 0

    def copy_rows(job: tuple[Array, Mapping[str, Array], Array, slice]) -> None:
        x, outputs, chosen, place = job
        x_rows[place] = input_rows(layer, x, next(iter(outputs.values())).shape, chosen)
        for name, store in stores.items():
            store[place] = output_rows(layer, outputs[name], chosen)

    def jobs() -> Iterator[tuple[Array, Mapping[str, Array], Array, slice]]:
        nonlocal stores, filled, repeats
        for x, outputs in batches:
            like = next(iter(outputs.values()))
            chosen = _choose(like.shape, positions(layer, like), quota, first_token_share, rng)
            stores = stores or {name: np.empty((len(x_rows), layer.shape[0]), np.float32) for name in outputs}
            yield x, outputs, chosen, slice(filled, filled + len(chosen))
            filled += len(chosen)
            repeats += int(np.square(np.unique(chosen, return_counts=True)[1]).sum())

    # The rows are copied on another thread while this one runs the model. The other way round, the activations would
    # be spread over several threads' heaps, which takes a third more memory.
    list(prefetched(copy_rows, jobs(), threads=1))
    rows = x_rows[:filled]
    mean = rows.mean(axis=0, dtype=np.float64)
    if not np.isfinite(mean).all():
        raise LrxError(f"{layer.name}: its input holds NaN or infinity. Check the calibration data's preprocessing.")
    rows -= mean.astype(np.float32)
    return RowSample(rows, mean, {name: store[:filled] for name, store in stores.items()}, filled**2 / repeats)


def _choose(shape: tuple[int, ...], available: int, quota: int, share: float, rng: np.random.Generator) -> Array:
    """Up to `quota` positions, of which a `share` are repeats of each sequence's first token."""
    count = min(quota, available)
    firsts = np.empty(0, np.int64)
    if share:
        firsts = np.resize(rng.permutation(shape[0]) * shape[1], round(share * count))
    return np.sort(np.concatenate([firsts, rng.choice(available, count - len(firsts), replace=False)]))
