"""Rows that sum a table up, and so are no inputs."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tensors import Array
from lrx.data.tabular.grid import Row

_SUMS = r"(\w+ )?(sub[- ]?)?(totals?|sums?)|totale|totaal|summe|gesamt|somme|suma|σ|∑"
_MEANS = r"(\w+ )?(means?|averages?|avg)|median|mittelwert|moyenne"
_OTHERS = r"min|minimum|max|maximum|sd|std|stdev|std\.? dev|standard deviation|variance|count|n|all|overall"
_SUMMARY = re.compile(rf"((?P<sum>{_SUMS})|(?P<mean>{_MEANS})|{_OTHERS})[.:]?( \(.*\):?)?", re.IGNORECASE)
_MOST_FOOT_ROWS = 12


def names_a_summary(cell: str) -> bool:
    return bool(_SUMMARY.fullmatch(cell))


def without_totals(
    rows: Iterable[Row], path: Path, left_out: list[int] | None = None, categories: Iterable[str] = ()
) -> Iterator[Row]:
    """`rows`, less those at the foot that start with a word such as 'Total' or 'Mean'. `left_out` gets their lines.

    'Average' or 'Max' may also be a grade or a name, which it is taken to be once it has occurred among the inputs,
    or if it is one of the known `categories`.
    """
    held: list[tuple[Row, re.Match[str]]] = []
    ordinary = set(categories)

    def released() -> Iterator[Row]:
        for row, word in held:
            if word["sum"]:
                raise LrxError(
                    f"{path}: line {row.line} starts with {word[0]!r}, like a row of totals, but inputs follow it. "
                    "Remove that line or, if it is an input, reword that cell."
                )
            ordinary.add(word[0])
            yield row
        held.clear()

    for row in rows:
        word = _SUMMARY.fullmatch(row.cells[0] or next(filter(None, row.cells)))
        if word and word[0] not in ordinary and len(held) < _MOST_FOOT_ROWS:
            held.append((row, word))
            continue
        if held:
            yield from released()
        yield row
    if not any(word["sum"] or word["mean"] for _, word in held):
        yield from released()
    if left_out is not None:
        left_out[:] = [row.line for row, _ in held]


class UnmarkedTotals:
    """Watches a table's numbers go by, to find a last row of sums that no word marks as such."""

    def __init__(self, columns: int) -> None:
        self._rows_above = -1
        self._last = np.zeros(columns)
        self._sums = np.zeros(columns)
        self._largest = np.zeros(columns)

    def add(self, block: Array) -> None:
        above = np.vstack([self._last, block[:-1]])
        self._sums += above.sum(axis=0)
        self._largest = np.maximum(self._largest, np.abs(above).max(axis=0))
        self._last = block[-1]
        self._rows_above += len(block)

    def refuse_if_found(self, path: Path, line: int) -> None:
        """Either every column adds up, or one does whose last value dwarfs the others (the rest may hold means)."""
        adds_up = np.isclose(self._last, self._sums, rtol=2e-3, atol=0)
        beyond_chance = self._rows_above > 2 and self._rows_above * len(adds_up) > 5  # 0, 1, 2, 3 adds up too
        everywhere = adds_up.all() and beyond_chance and (np.abs(self._last) > self._largest).any()
        if everywhere or (adds_up & (np.abs(self._last) > 5 * self._largest)).any():
            raise LrxError(
                f"{path}: line {line} holds the totals of the lines above it. "
                "Remove that line or, if it is an input, move it up."
            )
