"""Marking the fields of a command's result that are too large to print."""

from dataclasses import field
from typing import Any


def bulky(**defaults: Any) -> Any:
    """A dataclass field that holds arrays. It is left out of the JSON, of `repr` and of comparisons."""
    return field(repr=False, compare=False, **defaults)
