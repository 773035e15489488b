"""What a result is shown as, on a terminal and on a page alike: lines of text, and tables."""

import shlex
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path


@dataclass(frozen=True)
class Table:
    headers: tuple[str, ...]
    numeric: tuple[bool, ...]
    rows: tuple[tuple[str, ...], ...]


class Hint(str):
    """The next step, which a page leaves out."""


Block = str | Table

# Every column of every table: the field of a result that it shows, its header and its format.
_COLUMNS = {
    "top1": ("top-1 %", ".2f"),
    "top5": ("top-5 %", ".2f"),
    "nll": ("NLL", ".4f"),
    "pll": ("PLL", ".4f"),
    "rmse": ("RMSE", ".4g"),
    "miou": ("mIoU %", ".2f"),
    "agreement": ("agreement %", ".2f"),
    "kl": ("KL", ".3g"),
    "max_error": ("max error", ".3g"),
    "relative_error": ("rel. error", ".3g"),
    "brier": ("Brier", ".4f"),
    "ece": ("ECE", ".4f"),
    "crps": ("CRPS", ".4g"),
    "aurc": ("AURC", ".4f"),
    "auroc": ("AUROC", ".4f"),
    "fpr95": ("FPR95", ".4f"),
    "macs": ("MACs", ","),
    "break_even": ("break-even", "d"),
    "model_weights": ("model's weights", ","),
    "batch_size": ("batch", "d"),
    "p50_ms": ("p50 ms", ".3f"),
    "p90_ms": ("p90 ms", ".3f"),
    "p99_ms": ("p99 ms", ".3f"),
    "throughput": ("inputs/s", ",.1f"),
    "speedup": ("speed-up", ".2f"),
}


def table(rows: Iterable[Mapping[str, object]]) -> Table:
    """Rows of values by field name. A column that holds nothing is left out."""
    filled = list(rows)
    keys = [
        key
        for key in dict.fromkeys(key for row in filled for key in row)
        if any(row.get(key) is not None for row in filled)
    ]
    return Table(
        tuple(_COLUMNS.get(key, (key,))[0] for key in keys),
        tuple(any(isinstance(row.get(key), int | float) or "→" in str(row.get(key)) for row in filled) for key in keys),
        tuple(tuple(_cell(key, row.get(key)) for key in keys) for row in filled),
    )


def fields(result: object, names: str) -> dict[str, object]:
    return {name: attrgetter(name)(result) for name in names.split()}


def hint(*words: object) -> Hint:
    """A command to copy, quoted for the shell. A path never passes for an option."""
    typed = (f"./{word}" if isinstance(word, Path) and str(word).startswith("-") else str(word) for word in words)
    return Hint("Next: " + shlex.join(["lrx", *typed]))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def short(number: int | None) -> str:
    """1,828,800 as 1.83M."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if number and number >= size:
            return f"{number / size:.3g}{suffix}" if number < 999.5 * size else f"{number / size:.0f}{suffix}"
    return str(number)


def _cell(key: str, value: object) -> str:
    if isinstance(value, int | float):
        return format(value, _COLUMNS.get(key, ("", "," if isinstance(value, int) else ".1f"))[1])
    if isinstance(value, tuple):
        return "×".join(map(str, value))
    return "" if value is None else str(value)
