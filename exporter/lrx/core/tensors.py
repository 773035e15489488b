"""Descriptions of a model's inputs and outputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Feeds = dict[str, Array]

SHAPES_KEY = "lrx.input_shapes"  # in a model's metadata: the sizes of the example that it was exported with
MASK_INPUT = "attention_mask"  # [texts, tokens]: the input of a text model that is 0 at padding


@dataclass(frozen=True)
class TensorSpec:
    """A named tensor. The first axis is the batch; a dynamic axis is None, and so is a shape of unknown rank."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...] | None

    def __str__(self) -> str:
        axes = "any shape" if self.shape is None else ", ".join("?" if n is None else str(n) for n in self.shape)
        return f"{self.name} {self.dtype} [{axes}]"
