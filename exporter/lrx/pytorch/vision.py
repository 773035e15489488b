"""Importing torchvision without PyTorch's compiler, which costs about as much to import as torch itself."""

import importlib
import sys
from types import ModuleType

_COMPILER = "torch._dynamo.utils"


def import_torchvision() -> ModuleType:
    """torchvision. Its `roi_align` imports one function from the compiler; that import waits for the first call."""
    deferred = ModuleType(_COMPILER)
    vars(deferred)["is_compile_supported"] = _is_compile_supported
    sys.modules.setdefault(_COMPILER, deferred)
    try:
        import torchvision
    finally:
        if sys.modules[_COMPILER] is deferred:
            del sys.modules[_COMPILER]
    return torchvision


def _is_compile_supported(device_type: str) -> bool:
    return bool(importlib.import_module(_COMPILER).is_compile_supported(device_type))
