"""Each command's result as sentences and tables.

A command's module has `view(result)`, and `next_steps(result, invocation)` for the hints that follow on a terminal.
"""

from importlib import import_module
from types import ModuleType


def views_of(command: str) -> ModuleType:
    return import_module(f"{__name__}.{command}")
