"""Pieces of sentences that several views use."""

import shlex
from collections.abc import Iterable, Sequence
from pathlib import Path

_MOST_NAMES = 3


def next_command(*words: object) -> str:
    """A command to copy, quoted for the shell. A path never passes for an option."""
    typed = (f"./{word}" if isinstance(word, Path) and str(word).startswith("-") else str(word) for word in words)
    return "Next: " + shlex.join(["lrx", *typed])


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def passes_phrase(passes: int, precision: str) -> str:
    return counted(passes, "pass", "passes") + (f" in {precision}" if precision != "fp32" else "")


def class_name(classes: Sequence[str] | None, number: int) -> str:
    return classes[number] if classes and 0 <= number < len(classes) else str(number)


def input_name(name: str) -> str:
    """A report is shared, and the folders of an absolute path are private."""
    return Path(name).name if Path(name).is_absolute() else name


def joined(items: Iterable[object]) -> str:
    """Items as "a, b and c"."""
    *others, last = map(str, items)
    return f"{', '.join(others)} and {last}" if others else last


def some_of(names: Sequence[str]) -> str:
    """A few names, as "a, b, c and 39 more"."""
    hidden = len(names) - _MOST_NAMES
    return joined(names if hidden <= 1 else [*names[:_MOST_NAMES], f"{hidden:,} more"])


def signature(inputs: Sequence[str], outputs: Sequence[str]) -> str:
    return f"It takes {joined(inputs or ['nothing'])}, and returns {joined(outputs)}."


def short(number: int | None) -> str:
    """1,828,800 as 1.83M."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if number and number >= size:
            return f"{number / size:.3g}{suffix}" if number < 999.5 * size else f"{number / size:.0f}{suffix}"
    return str(number)
