"""What `lrx rewrite` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lrx.core.drop import Drop
from lrx.core.results import bulky
from lrx.core.tensors import Array
from lrx.evaluate.compare import Comparison
from lrx.graph.layers import Layer
from lrx.lowrank import costs
from lrx.lowrank.costs import Footprint, Pair
from lrx.lowrank.svd import singular_values
from lrx.rewriting.search import Candidate
from lrx.rewriting.speedup import Speedup
from lrx.rewriting.stages import Rewritten

Footprints = Mapping[str, Footprint] | None


@dataclass(frozen=True)
class LayerChange:
    name: str
    shape: tuple[int, ...]
    rank: int | None
    form: str | None
    precision: str | None  # with `precision`; a pair's halves are joined by " + " where they differ
    kept_higher: str | None  # why it is above the precision that was allowed
    break_even: int | None
    weights_before: int
    weights_after: int
    macs_before: int | None
    macs_after: int | None
    relative_error: float | None  # of the weights; with calibration, of the layer's output, earlier error included
    skipped: str | None  # why it is not a pair
    singular_values: Array | None = bulky()


@dataclass(frozen=True)
class RewriteResult:
    model: Path
    output: Path
    precision: str | None
    max_drop: float | None
    optimize: str | None  # what `max_drop` searched for
    layers: tuple[LayerChange, ...]
    weights_before: int
    weights_after: int
    macs_before: int | None
    macs_after: int | None
    bytes_before: int
    bytes_after: int
    speedup: Speedup | None  # measured when there is calibration data
    mcbn_layers: tuple[str, ...]  # the BatchNorms whose statistics are inputs of the result
    mcbn_skipped: dict[str, str]
    calibration_inputs: int | None
    held_out: Comparison | None  # with the source, on calibration inputs that were not fitted on
    measured: Comparison | None  # with the source, on `data`: under `max_drop`, the half that the search did not use
    confirmed_drop: Drop | None  # under `max_drop`, on the inputs that the search did not use
    frontier: tuple[Candidate, ...]  # the models that `max_drop` tried, in order
    raw_input: str | None  # with `raw_input`, the input that the model now takes
    ranks: Path | None
    device: str | None


def layer_changes(
    layers: Sequence[Layer], done: Rewritten, footprints: Footprints, spectra: bool
) -> tuple[LayerChange, ...]:
    """For those of the source's `layers` that the rewrite considered."""
    considered = {*done.plan.pairs, *done.plan.skipped, *done.precisions}
    return tuple(_change(layer, done, footprints, spectra) for layer in layers if layer.name in considered)


def total_macs(layers: Sequence[Layer], footprints: Footprints, pairs: Mapping[str, Pair]) -> int | None:
    if footprints is None:
        return None
    return sum(costs.macs(layer, footprints[layer.name], pairs.get(layer.name)) for layer in layers if layer.shape)


def _change(layer: Layer, done: Rewritten, footprints: Footprints, spectra: bool) -> LayerChange:
    pair = done.plan.pairs.get(layer.name)
    footprint = (footprints or {}).get(layer.name)
    names = [f"{layer.name}.first", f"{layer.name}.second"] if pair else [layer.name]
    choices = [done.precisions[name] for name in names if name in done.precisions]
    return LayerChange(
        name=layer.name,
        shape=layer.shape,
        rank=pair.rank if pair else None,
        form=pair.form if pair else None,
        precision=" + ".join(dict.fromkeys(choice.precision for choice in choices if choice.precision)) or None,
        kept_higher=next((choice.reason for choice in choices if choice.reason), None),
        break_even=None if layer.skip_reason else costs.break_even(layer, (pair or Pair(0)).form),
        weights_before=layer.size,
        weights_after=costs.weights(layer, pair),
        macs_before=costs.macs(layer, footprint) if footprint else None,
        macs_after=costs.macs(layer, footprint, pair) if footprint else None,
        relative_error=done.errors.get(layer.name),
        skipped=done.plan.skipped.get(layer.name),
        singular_values=singular_values(layer, pair.form) if pair and spectra else None,
    )
