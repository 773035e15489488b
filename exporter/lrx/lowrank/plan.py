"""Which layers are paired at which rank, and why the others are not. Nothing here changes a model."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from lrx.core.errors import LrxError
from lrx.core.files import PathLike, atomic, existing_file
from lrx.graph.layers import Layer
from lrx.lowrank.costs import Pair, break_even, forms, sides, weights
from lrx.passes.pairs import Form

FORMAT_VERSION = 1
_MOST_BYTES = 2**24  # of a ranks file


@dataclass(frozen=True)
class Plan:
    pairs: dict[str, Pair] = field(default_factory=dict)  # by layer name
    skips: dict[str, str] = field(default_factory=dict)  # the reason, by layer name


def obstacle(layer: Layer, *, force: bool, calibrated: bool) -> str | None:
    """Why the layer cannot be paired at any rank."""
    if layer.obstacle or layer.weight is None:
        return layer.obstacle
    if calibrated and layer.bias is None:
        return "its bias is computed, or differs from row to row, so it cannot be refitted"
    if layer.weight.shared and not force:
        return "its weights are shared with another node and would stay in the file, so the model would grow (--force)"
    return None


def plan_ranks(layers: Sequence[Layer], wanted: Callable[[Layer], Pair], *, force: bool, calibrated: bool) -> Plan:
    plan = Plan()
    for layer in layers:
        reason = obstacle(layer, force=force, calibrated=calibrated) or _objection(layer, wanted(layer), force)
        if reason:
            plan.skips[layer.name] = reason
        else:
            plan.pairs[layer.name] = wanted(layer)
    return plan


def write_ranks(plan: Plan, path: Path) -> None:
    layers = {name: {"rank": pair.rank, "form": pair.form} for name, pair in plan.pairs.items()}
    with atomic(path) as staged:
        staged.write_text(json.dumps({"version": FORMAT_VERSION, "layers": layers}, indent=1) + "\n", encoding="utf-8")


def read_ranks(path: PathLike, layers: Sequence[Layer]) -> dict[str, Pair]:
    file, known = existing_file(path), {layer.name for layer in layers}
    try:
        if file.stat().st_size > _MOST_BYTES:
            raise ValueError("it is larger than 16 MiB")
        record = json.loads(file.read_bytes())
        if record.get("version", FORMAT_VERSION) > FORMAT_VERSION:
            raise LrxError(f"{file}: has format version {record['version']}, which needs a newer lrx.")
        pairs = {name: Pair(e["rank"], Form(e.get("form", "channel").lower())) for name, e in record["layers"].items()}
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        example = '{"layers": {"fc": {"rank": 600, "form": "channel"}}}'
        raise LrxError(f"{file}: is not a ranks file ({error}). One looks like {example}.") from error
    for name, pair in pairs.items():
        if name not in known:
            raise LrxError(f"{file}: names the layer {name}, which the model does not have. `lrx inspect` lists them.")
        if type(pair.rank) is not int or pair.rank < 1:
            raise LrxError(f"{file}: gives {name} the rank {pair.rank!r}. Expected a whole number, 1 or more.")
    return pairs


def _objection(layer: Layer, pair: Pair, force: bool) -> str | None:
    if pair.form not in forms(layer):
        return "only a 2-D convolution with a window above 1×1 has a spatial form"
    if pair.rank > (most := min(sides(layer, pair.form))):
        return f"rank {pair.rank} is above the layer's full rank, {most}"
    if weights(layer, pair) >= layer.size and not force:
        even = break_even(layer, pair.form)
        return (
            f"rank {pair.rank} would not shrink the layer (break-even is {even}); choose a lower one, or pass --force"
        )
    return None
