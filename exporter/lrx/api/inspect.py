"""`lrx inspect`: a model's layers and what they cost."""

from dataclasses import dataclass
from pathlib import Path

from lrx.api.loading import open_model
from lrx.core.files import PathLike
from lrx.core.progress import track
from lrx.core.results import bulky
from lrx.core.tensors import Array
from lrx.graph.batch_first import with_own_inputs
from lrx.graph.layers import Layer, find_layers, find_norms
from lrx.graph.quantised import count_weights
from lrx.lowrank import costs
from lrx.lowrank.costs import Footprint
from lrx.lowrank.svd import singular_values


@dataclass(frozen=True)
class LayerInfo:
    name: str
    op: str
    precision: str | None  # such as "int8", or "int8 weights" if it only stores them so
    shape: tuple[int, ...]  # [outputs, inputs, *window]
    weights: int
    macs: int | None  # for one input
    break_even: int | None
    obstacle: str | None  # why it cannot be factorised
    singular_values: Array | None = bulky()


@dataclass(frozen=True)
class NormInfo:
    name: str
    channels: int
    exposed: bool  # whether its statistics are inputs of the model
    obstacle: str | None  # why it cannot be sampled


@dataclass(frozen=True)
class InspectResult:
    model: Path
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    opset: int
    weights: int
    macs: int | None
    bytes: int
    layers: tuple[LayerInfo, ...]
    batchnorms: tuple[NormInfo, ...]


def inspect(model: PathLike | None = None, *, spectra: bool = False) -> InspectResult:
    """List the layers with weights, and the BatchNorms. `spectra` also computes each layer's singular values."""
    loaded = open_model(model, prefer_default=True, allow_nan=not spectra, allow_raw_input=True)
    plain = loaded.model
    layers = find_layers(plain)
    footprints = costs.example_footprints(plain, layers)
    exposed = {norm.name for norm in loaded.exposed or ()}
    infos = tuple(_info(x, footprints, spectra) for x in (track(layers, "Decomposing") if spectra else layers))
    return InspectResult(
        model=loaded.path,
        inputs=tuple(map(str, with_own_inputs(plain).inputs)),
        outputs=tuple(map(str, plain.outputs)),
        opset=plain.opset,
        weights=count_weights(plain),
        macs=None if footprints is None else sum(info.macs or 0 for info in infos),
        bytes=plain.nbytes,
        layers=infos,
        batchnorms=tuple(NormInfo(n.name, n.channels, n.name in exposed, n.skip_reason) for n in find_norms(plain)),
    )


def _info(layer: Layer, footprints: dict[str, Footprint] | None, spectra: bool) -> LayerInfo:
    usable = not layer.skip_reason
    return LayerInfo(
        name=layer.name,
        op=layer.op.rpartition(":")[2],
        precision=layer.precision,
        shape=layer.shape,
        weights=layer.size,
        macs=costs.macs(layer, footprints[layer.name]) if footprints and layer.shape else None,
        break_even=costs.break_even(layer) if usable else None,
        obstacle=layer.skip_reason,
        singular_values=singular_values(layer) if usable and spectra else None,
    )
