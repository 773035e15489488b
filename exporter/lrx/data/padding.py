"""Texts of different lengths in one batch: each is padded to the longest, and a mask tells tokens from padding."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from lrx.core.tensors import MASK_INPUT, Feeds


@dataclass(frozen=True)
class Padding:
    """How inputs of the shape [texts, tokens] are padded."""

    values: Mapping[str, int]  # by input name
    left: bool

    def trimmed(self, inputs: Feeds) -> Feeds:
        """Without the positions that are padding in every text."""
        used = inputs[MASK_INPUT].any(axis=0)
        return inputs if used.all() else {name: values.compress(used, axis=1) for name, values in inputs.items()}

    def padded(self, inputs: Feeds, length: int) -> Feeds:
        rows, present = inputs[MASK_INPUT].shape
        if present == length:
            return inputs
        start = length - present if self.left else 0
        wider = {name: np.full((rows, length), self.values[name], values.dtype) for name, values in inputs.items()}
        for name, values in inputs.items():
            wider[name][:, start : start + present] = values
        return wider
