"""Comparing the results of two runs, allowing for rounding errors."""

import numpy as np

from lrx.core.tensors import Array
from lrx.runtime.devices import Device


def same_values(found: Array, expected: Array, *, in_float16: bool = False) -> bool:
    """Whether the arrays are equal, within a tolerance that is relative to the largest expected value."""
    if found.shape != expected.shape or expected.dtype.kind != "f":
        return np.array_equal(found, expected)
    tolerance = 1e-2 if in_float16 or expected.dtype == np.float16 else 1e-4
    largest = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return np.allclose(found, expected, rtol=0, atol=tolerance * largest, equal_nan=True)


def same_on(device: Device, found: Array, expected: Array) -> bool:
    """The same for two results of a session's device, which knows whether its model computes in float16."""
    return same_values(found, expected, in_float16=device.tensor_cores)
