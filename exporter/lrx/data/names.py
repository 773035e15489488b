"""Comparing the names of columns and classes, and listing them in messages."""

from collections.abc import Iterable
from unicodedata import normalize


def folded(name: str) -> str:
    """A column or class name, without the differences that people do not mean."""
    return " ".join(normalize("NFKC", name).casefold().replace("_", " ").split())


def listed(names: Iterable[object], most: int = 12) -> str:
    texts = [str(name) for name in names]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most} more" if len(texts) > most else "")
