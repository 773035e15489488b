"""The precision that each layer ends up with."""

from collections.abc import Mapping
from dataclasses import dataclass

from lrx.core.tasks import Choice
from lrx.graph.layers import find_layers
from lrx.graph.model import Model

FLOAT16 = "fp16"
INT8 = "int8"
INT8_WEIGHTS = "int8 weights"  # stored as int8, and computed in float32


class Precision(Choice):
    FP32 = "fp32"
    FP16 = "fp16"
    INT8 = "int8"


def lowest_precision(model: Model) -> str:
    """The lowest in which any layer computes. Weights that are only stored in fewer bits do not count."""
    found = {INT8 if layer.precision == "uint8" else layer.precision for layer in find_layers(model)}
    return next((each for each in (INT8, "bf16", FLOAT16, "fp32", "fp64") if each in found), "fp32")


@dataclass(frozen=True)
class LayerPrecision:
    precision: str | None  # None if its weights are not known
    reason: str | None = None  # why it is higher than was allowed


@dataclass(frozen=True, eq=False)
class Lowered:
    model: Model
    layers: Mapping[str, LayerPrecision]  # by name
