"""Calling a function of NumPy arrays with torch tensors on a device instead."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch

from lrx.core.tensors import Array
from lrx.runtime.devices import Device

R = TypeVar("R")

_ONE_AT_A_TIME = threading.Lock()  # the TF32 setting belongs to the whole process


def call_on(device: Device, function: Callable[..., R], *arguments: object) -> R:
    """Arrays in the arguments are copied to `device`, and tensors in the result back. The originals never change.

    Both may lie within tuples and dataclasses.
    """
    place = torch.device(device.kind, device.index)
    try:
        with _ONE_AT_A_TIME, _without_tf32(), torch.autocast(place.type, enabled=False), torch.inference_mode():
            result = function(*_converted(arguments, np.ndarray, lambda array: _uploaded(array, place)))
            return _converted(result, torch.Tensor, lambda tensor: tensor.contiguous().cpu().numpy())
    finally:
        torch.cuda.empty_cache()  # ONNX Runtime needs the same memory next


def _uploaded(array: Array, place: torch.device) -> torch.Tensor:
    if array.dtype not in (np.float32, np.float64, np.int64):  # torch cannot read NumPy's bfloat16
        array = array.astype(np.float32)
    if min(array.strides, default=0) < 0:
        array = array.copy()
    return torch.tensor(array, device=place)


def _converted(value: Any, kind: type, convert: Callable[[Any], object]) -> Any:
    if isinstance(value, kind):
        return convert(value)
    if isinstance(value, tuple):
        return tuple(_converted(each, kind, convert) for each in value)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{x.name: _converted(getattr(value, x.name), kind, convert) for x in fields(value)})
    return value


@contextmanager
def _without_tf32() -> Iterator[None]:
    matmul = torch.backends.cuda.matmul
    if matmul.fp32_precision != "tf32":
        yield
        return
    matmul.fp32_precision = "ieee"
    try:
        yield
    finally:
        matmul.fp32_precision = "none"  # which inherits a wider setting, if that is where the caller chose TF32
        if matmul.fp32_precision != "tf32":
            matmul.fp32_precision = "tf32"
