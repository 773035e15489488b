"""The places where the linear algebra can run. torch on the CPU is held to the rules that it has on a GPU."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch

from lrx.algebra.with_torch import call_on
from lrx.runtime.devices import Device

ALGEBRAS = [
    pytest.param(None, id="numpy"),
    pytest.param(Device("cpu"), id="torch"),
    pytest.param(Device("cuda"), id="cuda", marks=pytest.mark.gpu),
]


class _ApartFromNumpy(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        given = [*args, *(kwargs or {}).values()]
        given += [each for value in given if isinstance(value, list | tuple) for each in value]
        assert function is not torch.Tensor.__array__, "NumPy cannot read a tensor on a GPU"
        assert not any(isinstance(each, np.ndarray) for each in given), f"{function} mixes an array with tensors"
        return function(*args, **(kwargs or {}))


@contextmanager
def as_on_a_gpu():
    """Mixing tensors with arrays fails, and so does a new tensor that does not name its device."""
    with _ApartFromNumpy(), torch.device("meta"):
        yield


def run_strictly(device, function, *arguments):
    """With NumPy if `device` is None. No failure on a device is made good on the CPU."""
    return call_on(device, as_on_a_gpu()(function), *arguments) if device else function(*arguments)
