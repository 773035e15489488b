"""What a layer and its pairs cost, in weights and in multiply-accumulates (MACs) for one input."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from lrx.core.errors import LrxError
from lrx.core.progress import note
from lrx.core.tensors import Feeds
from lrx.evaluate.shapes import example_feeds, measure_shapes
from lrx.graph.layers import Layer
from lrx.graph.model import Model
from lrx.passes.pairs import Form


@dataclass(frozen=True)
class Pair:
    """The choice made for one layer."""

    rank: int
    form: Form = Form.CHANNEL


@dataclass(frozen=True)
class Footprint:
    """The tensors that a layer reads and writes, for a batch of `rows` inputs."""

    input: tuple[int, ...]
    output: tuple[int, ...]
    rows: int


def footprints(model: Model, layers: Sequence[Layer], feeds: Feeds) -> dict[str, Footprint]:
    """By layer name, for the layers whose weights are known."""
    known = [layer for layer in layers if layer.shape]
    (shapes,) = measure_shapes(model, (name for layer in known for name in (layer.input, layer.output)), feeds)
    rows = len(feeds[model.inputs[0].name]) if model.inputs else 1
    return {layer.name: Footprint(shapes[layer.input], shapes[layer.output], rows) for layer in known}


def example_footprints(model: Model, layers: Sequence[Layer]) -> dict[str, Footprint] | None:
    """On made-up inputs. A model that does not run on them has none, but can still be listed and factorised."""
    try:
        return footprints(model, layers, example_feeds(model, announce=True))
    except LrxError as error:
        note(f"MACs are not counted. {error}")
        return None


def forms(layer: Layer) -> list[Form]:
    window = layer.shape[2:]
    return [Form.CHANNEL, Form.SPATIAL] if len(window) == 2 and min(window) > 1 else [Form.CHANNEL]


def taps(layer: Layer, form: Form) -> int:
    """The width of the pair's second half."""
    return layer.shape[3] if form is Form.SPATIAL else 1


def sides(layer: Layer, form: Form = Form.CHANNEL) -> tuple[int, int]:
    """The m and n of the m×n matrix that `form` factorises."""
    rows = layer.shape[0] * taps(layer, form)
    return rows, layer.size // rows


def break_even(layer: Layer, form: Form = Form.CHANNEL) -> int:
    """mn/(m+n), rounded up: the lowest rank at which the pair is no smaller than the layer."""
    return math.ceil(layer.size / sum(sides(layer, form)))


def rank_step(layer: Layer) -> int:
    """ONNX Runtime's CPU convolutions work on blocks of 16 channels (8 without AVX-512), and tensor cores on 8."""
    narrow = min(sides(layer))
    return 16 if narrow >= 64 else 8 if narrow >= 32 else 4 if narrow >= 16 else 1


def weights(layer: Layer, pair: Pair | None = None) -> int:
    return layer.size if pair is None else pair.rank * sum(sides(layer, pair.form))


def macs(layer: Layer, footprint: Footprint, pair: Pair | None = None) -> int:
    spread = footprint.input if layer.op == "ConvTranspose" else footprint.output
    positions = math.prod(spread) / layer.shape[0] / footprint.rows
    if pair is None or pair.form is Form.CHANNEL:
        return round(weights(layer, pair) * positions)
    m, n = sides(layer, pair.form)  # the first half still runs at the input's width
    return round(pair.rank * positions * (m + n * footprint.input[3] / footprint.output[3]))
