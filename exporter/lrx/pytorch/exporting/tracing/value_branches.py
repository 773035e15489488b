"""Catching a forward that decides in Python on its input's values. A trace would keep one outcome, silently."""

import inspect
import re
import traceback
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from lrx.core.errors import LrxError
from lrx.pytorch.torch_internals import SHAPE_AS_TENSOR

_TO_PYTHON = {
    "__bool__",
    "__int__",
    "__float__",
    "__index__",
    "__array__",
    "__contains__",
    "is_nonzero",
    "item",
    "tolist",
    "numpy",
    "equal",
    "allclose",
}
# Under the tracer a size is a tensor too, but it says nothing of the values.
_SIZES_ONLY = {
    "size",
    "shape",
    "numel",
    "__len__",
    SHAPE_AS_TENSOR,
    "new_zeros",
    "new_ones",
    "new_full",
    "new_empty",
}
_FIRST_ONLY = {"to", "type_as", "expand_as", "view_as", "reshape_as"}


class ValueGuard(TorchFunctionMode):
    """Follows what is computed from `inputs`, and raises when any of it becomes a Python value outside an assert."""

    def __init__(self, inputs: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self._derived = WeakIdKeyDictionary(dict.fromkeys(inputs))

    def __torch_function__(
        self, func: Any, types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        name = _name(func)
        read = args[:1] if name in _FIRST_ONLY else (args, list((kwargs or {}).values()))
        derived = any(tensor in self._derived for tensor in _tensors(read))
        if derived and name in _TO_PYTHON:
            _refuse()
        result = func(*args, **kwargs or {})
        if derived and name not in _SIZES_ONLY and not name.endswith("_like"):
            self._derived.update(dict.fromkeys(_tensors(args[0] if name == "__setitem__" else result)))
        return result


def _name(func: Callable[..., Any]) -> str:
    name = getattr(func, "__name__", "")
    return getattr(func.__self__, "__name__", name) if name == "__get__" else name  # type: ignore[attr-defined]


def _tensors(value: object) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _tensors(item)


def _refuse() -> None:
    libraries = (__file__, inspect.getfile(torch.Tensor.__contains__), torch.overrides.__file__)
    frame = next(frame for frame in reversed(traceback.extract_stack()) if frame.filename not in libraries)
    if not re.match(r"assert\b", frame.line or ""):
        raise LrxError(
            f"its forward reads the input's values in Python ({Path(frame.filename).name}, line {frame.lineno}), and "
            "a trace would keep one outcome for all inputs. Use torch.where or torch.cond there, or torch.jit.script"
        )
