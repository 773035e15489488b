"""Which layers are paired at which rank, and why the others are not. Nothing here changes a model."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from lrx.graph.layers import Layer
from lrx.lowrank.costs import Pair, break_even, forms, sides, weights

_STILL_NEEDED = "its weights are shared with a node that still needs them whole, so the model would grow (--force)"


@dataclass(frozen=True)
class RankPlan:
    pairs: Mapping[str, Pair] = field(default_factory=dict)  # by layer name
    skipped: Mapping[str, str] = field(default_factory=dict)  # the reason, by layer name


def plan_ranks(layers: Sequence[Layer], wanted: Mapping[str, Pair], *, force: bool, calibrated: bool) -> RankPlan:
    """The `wanted` pairs, by layer name, without those that cannot be made or would not shrink the model."""
    layers = [layer for layer in layers if layer.name in wanted]
    skipped = skip_reasons(layers, force=force, calibrated=calibrated)
    for group in weight_groups([layer for layer in layers if layer.name not in skipped]):
        for layer in group:
            if reason := _unfit_rank(layer, wanted[layer.name], force):
                skipped[layer.name] = reason
            elif not force and len({wanted[each.name] for each in group}) > 1:
                skipped[layer.name] = "its weights are shared with a layer that is given another rank (--force)"
    return RankPlan({layer.name: wanted[layer.name] for layer in layers if layer.name not in skipped}, skipped)


def skip_reasons(layers: Sequence[Layer], *, force: bool, calibrated: bool) -> dict[str, str]:
    """By name, why each layer cannot be paired at any rank. The layers that can be are left out."""
    reasons = {}
    for layer in layers:
        if layer.skip_reason:
            reasons[layer.name] = layer.skip_reason
        elif calibrated and layer.bias is None:
            reasons[layer.name] = "its bias is computed, or differs from row to row, so it cannot be refitted"
    for group in weight_groups([layer for layer in layers if layer.name not in reasons]):
        weight = group[0].weight
        assert weight is not None
        if not force and group[0].shared and set(weight.readers) != {layer.output for layer in group}:
            reasons |= dict.fromkeys((layer.name for layer in group), _STILL_NEEDED)
    return reasons


def weight_groups(layers: Sequence[Layer]) -> list[list[Layer]]:
    """The layers, grouped by the stored weight that they read in the same way."""
    groups = defaultdict(list)
    for layer in layers:
        assert layer.weight is not None
        groups[layer.weight.source, layer.kernel.shape, layer.kernel.strides].append(layer)
    return list(groups.values())


def _unfit_rank(layer: Layer, pair: Pair, force: bool) -> str | None:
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
