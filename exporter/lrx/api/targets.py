"""What a low-rank rewrite aims at, and how each kind of aim is reached."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np

from lrx.api.opening import Opened, require_range
from lrx.core.errors import LrxError
from lrx.data.batch import Batch, regrouped
from lrx.data.dataset import Dataset
from lrx.evaluate.compare import Comparison, compare
from lrx.evaluate.shapes import example_feeds
from lrx.evaluate.subject import watched
from lrx.graph.layers import find_layers
from lrx.graph.model import Model
from lrx.lowrank.budget import Budget
from lrx.lowrank.compress import Compressed, Compressor
from lrx.lowrank.costs import Pair, footprints
from lrx.lowrank.plan import read_ranks
from lrx.lowrank.speed import Stopwatch


@dataclass(frozen=True)
class Target:
    kind: str  # the name of a keyword of `rewrite`
    value: Any

    @classmethod
    def chosen(cls, **options: Any) -> Self | None:
        given = [cls(kind, value) for kind, value in options.items() if value is not None]
        if len(given) > 1:
            raise LrxError(f"{given[0].flag} and {given[1].flag} each set the ranks. Give one.")
        return given[0] if given else None

    def __post_init__(self) -> None:
        if self.kind in ("rank", "max_drop"):
            require_range(self.flag, self.value, int(self.kind == "rank"))
        if self.kind in ("ratio", "params", "macs") and not (
            0 < self.value < 1 or (self.kind, self.value) == ("ratio", 1)
        ):
            raise LrxError(f"{self.flag} {self.value:g}: expected a fraction between 0 and 1, such as 0.5.")

    @property
    def flag(self) -> str:
        return "--" + self.kind.replace("_", "-")

    @property
    def tag(self) -> str:
        """Its part of the output's default name."""
        return (
            Path(self.value).stem.split(".")[-1]
            if self.kind == "load_ranks"
            else f"{self.kind.removeprefix('max_')}{self.value:g}"
        )

    @property
    def is_budget(self) -> bool:
        return self.kind in ("params", "macs", "max_drop")


def reach(
    target: Target, compressor: Compressor, opened: Opened, data: Dataset | None, batch_size: int, *, named: bool
) -> tuple[Compressed, Comparison | None]:
    """The compressed model and, if there is `data`, how it compares with the source.

    `named` says that the user chose the layers.
    """

    def measure(model: Model, half: int | None = None) -> Comparison:
        assert data is not None
        batches = watched(data, batch_size, "Checking")
        batches = batches if half is None else _half(batches, half, batch_size, compressor.seed)
        return compare(opened.subject(model), opened.subject(), batches, compressor.device)

    def drop(model: Model) -> float:
        if (found := measure(model, 0).drop) is None:
            opened.subject().require_task()
            raise LrxError("--max-drop: found nothing to measure. The data needs targets, and more than a few inputs.")
        return found

    if target.kind == "max_drop":
        done = compressor.smallest(Budget.of_weights(opened.model, compressor.layers), drop, target.value)
        return done, measure(done.model, 1)
    done = _without_search(target, compressor, batch_size, named)
    return done, None if data is None else measure(done.model)


def _without_search(target: Target, compressor: Compressor, batch_size: int, named: bool) -> Compressed:
    model, layers = compressor.model, compressor.layers
    if target.kind == "params":
        return compressor.within(Budget.of_weights(model, layers), target.value)
    if target.kind == "macs":
        every = find_layers(model)
        prints = footprints(model, every, example_feeds(model, batch_size))
        return compressor.within(
            Budget.of_macs(every, prints, Stopwatch(model, prints, compressor.device)), target.value
        )
    if target.kind == "load_ranks":
        pairs = read_ranks(target.value, find_layers(model))
        return compressor.at_ranks([layer for layer in layers if layer.name in pairs], lambda layer: pairs[layer.name])
    touched = [layer for layer in layers if named or layer.linear]
    if target.kind == "rank":
        return compressor.at_ranks(touched, lambda _: Pair(int(target.value)))
    return compressor.at_ranks(touched, lambda layer: Pair(max(int(target.value * layer.shape[0] + 1e-9), 1)))


def _half(batches: Iterator[Batch], half: int, batch_size: int, seed: int) -> Iterator[Batch]:
    """One row of every two, by the toss of a seeded coin, so that sorted data splits evenly too."""
    rows, rng = regrouped(batches, 1), np.random.default_rng(seed)
    pairs = iter(lambda: list(islice(rows, 2)), [])
    return regrouped((pair[(rng.integers(2) + half) % 2] for pair in pairs if len(pair) == 2), batch_size)
