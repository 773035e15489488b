"""The precision that each layer ends up with."""

from collections.abc import Mapping
from dataclasses import dataclass

from lrx.core.tasks import Choice
from lrx.graph.model import Model

FLOAT16 = "fp16"
INT8 = "int8"
INT8_WEIGHTS = "int8 weights"  # stored as int8, and computed in float32


class Precision(Choice):
    FP32 = "fp32"
    FP16 = "fp16"
    INT8 = "int8"


@dataclass(frozen=True)
class LayerPrecision:
    precision: str | None  # None if its weights are not known
    reason: str | None = None  # why it is higher than was allowed


@dataclass(frozen=True, eq=False)
class Lowered:
    model: Model
    layers: Mapping[str, LayerPrecision]  # by name
