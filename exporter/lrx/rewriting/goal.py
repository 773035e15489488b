"""The one option that says how the ranks are chosen."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lrx.core.errors import LrxError
from lrx.graph.layers import Layer, find_layers
from lrx.lowrank.costs import Pair
from lrx.lowrank.job import PairingJob
from lrx.lowrank.ranks_file import read_ranks


@dataclass(frozen=True)
class RankGoal:
    option: str  # the name of a keyword of `rewrite`
    value: Any

    def __post_init__(self) -> None:
        least = {"rank": 1, "max_drop": 0}.get(self.option)
        if least is not None and not self.value >= least:
            raise LrxError(f"{self.flag} {self.value}: expected {least} or more.")
        is_fraction = self.option in ("ratio", "params", "macs")
        if is_fraction and not (0 < self.value < 1 or (self.option == "ratio" and self.value == 1)):
            raise LrxError(f"{self.flag} {self.value:g}: expected a fraction between 0 and 1, such as 0.5.")

    @property
    def flag(self) -> str:
        return "--" + self.option.replace("_", "-")

    @property
    def tag(self) -> str:
        """Its part of the output's default name."""
        if self.option == "load_ranks":
            return Path(self.value).stem.split(".")[-1]
        return f"{self.option.removeprefix('max_')}{self.value:g}"

    @property
    def is_budget(self) -> bool:
        """Whether lrx chooses the ranks, for which it must measure each layer's sensitivity."""
        return self.option in ("params", "macs", "max_drop")


def one_goal(**options: Any) -> RankGoal | None:
    given = [RankGoal(option, value) for option, value in options.items() if value is not None]
    if len(given) > 1:
        raise LrxError(f"{given[0].flag} and {given[1].flag} each set the ranks. Give one.")
    return given[0] if given else None


def stated_ranks(goal: RankGoal, job: PairingJob, *, layers_named: bool) -> dict[str, Pair]:
    """By layer name, the pairs that a goal other than a budget asks for."""
    if goal.option == "load_ranks":
        return read_ranks(goal.value, find_layers(job.model))
    touched: Sequence[Layer] = [layer for layer in job.layers if layers_named or layer.linear]
    if goal.option == "rank":
        return {layer.name: Pair(int(goal.value)) for layer in touched}
    outputs = {layer.name: layer.shape[0] if layer.shape else 1 for layer in touched}
    return {name: Pair(max(int(goal.value * count + 1e-9), 1)) for name, count in outputs.items()}
