"""Marks for the fields of results."""

from dataclasses import field
from typing import Any


def bulky(**defaults: Any) -> Any:
    """A field of arrays for programs and pictures, which is left out of the JSON and of `repr`."""
    return field(repr=False, compare=False, **defaults)
