"""Where the header and the data are in a grid. Tables, label lists and class lists share these rules.

The data begins at the first row that is mostly values, such as numbers or file names. The header is the best row of
words above it. Whatever is above the header is a title. Every row below it is data, which its reader checks, so a wrong
choice of header ends in a refusal and not in lost rows.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from statistics import median_high

from lrx.core.errors import LrxError
from lrx.data.names import folded
from lrx.data.tabular.grid import CellTest, Grid, Row
from lrx.data.tabular.index_columns import column_names


@dataclass(frozen=True)
class Layout:
    grid: Grid
    header: list[str]  # empty if there is none; "" stands for a column that has no name
    first_line: int  # of the data
    width: int  # how many cells a typical row of data has

    @cached_property
    def names(self) -> list[str]:
        """Without a header, the columns are called "1", "2" and so on."""
        return self.header or [str(column + 1) for column in range(self.width)]

    @cached_property
    def _columns_by_name(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        for column, name in enumerate(self.names):
            columns.setdefault(folded(name), []).append(column)
        return columns

    def rows(self) -> Iterator[Row]:
        return (row for row in self.grid.rows() if row.line >= self.first_line and not row.is_comment)

    def find(self, name: str) -> int | None:
        """The column of that name, whatever its letter case."""
        alike = self._columns_by_name.get(folded(name), [])
        found = [column for column in alike if self.names[column] == name] or alike
        if len(found) > 1:
            raise LrxError(f"{self.grid.path}: has {len(found)} columns named {name!r}. Rename all but one.")
        return found[0] if found else None


def find_layout(
    grid: Grid,
    is_value: CellTest,
    expected: Collection[str] = (),
    is_header: Callable[[Row, list[Row]], bool] | None = None,
) -> Layout:
    """A row with the `expected` column names is preferred as the header.

    Where a header may hold values itself, `is_header` judges the first row of values by the rows below. The header
    may then also be in a comment, as numpy.savetxt writes it.
    """
    sample = grid.sample()
    rows = [row for row in sample if not row.is_comment]
    counts = [sum(map(is_value, row.cells)) for row in rows]
    typical = median_high([count for count in counts if count] or [0])
    data = [row for row, count in zip(rows, counts, strict=True) if count > typical / 2] or rows[-1:]
    if not data:
        return Layout(grid, [], 1, 0)
    width = median_high(len(row.cells) for row in data)

    def has_words(row: Row) -> bool:
        return any(cell and not is_value(cell) for cell in row.cells)

    def can_be_header(row: Row) -> bool:
        """One cell alone is a title, unless R wrote row names and a single column below it."""
        return len(row.cells) > 1 or width == 1 or (width == 2 and not is_value(data[0].cells[0]))

    if len(data) > 1 and _is_title(data[0], data[1], sample, is_value):
        del data[0]
    above = [row for row in rows if row.line < data[0].line]
    candidates = list(takewhile(can_be_header, filter(has_words, reversed(above))))
    comments = []
    if is_header:
        comments = [_uncommented(row, width) for row in sample if row.is_comment and row.line < data[0].line]
        candidates += [row for row in comments if len(row.cells) == width]
        if is_header(data[0], data[1:]):
            candidates.append(data[0])
    if not candidates:
        first = next((row for row in above if not has_words(row)), data[0])  # a row with gaps is data too
        return Layout(grid, [], first.line, width)
    wanted = set(map(folded, expected))

    def merit(row: Row) -> tuple[int, bool, bool, bool, int]:
        named = len(wanted.intersection(map(folded, row.cells)))
        fits = len(row.cells) == width or (len(row.cells) > width and grid.separator != " ")
        return named, not any(map(is_value, row.cells)), fits, row not in comments, row.line

    header = max(candidates, key=merit)
    below = [row for row in data if row.line > header.line]
    return Layout(grid, column_names(header.cells, below), header.line + 1, width)


def _is_title(first: Row, second: Row, sample: list[Row], is_value: CellTest) -> bool:
    """Whether a row such as "Report,2024,5" has a word where the data has values, and a row of words after it."""
    between = sample[sample.index(first) + 1 : sample.index(second)]
    has_word = any(cell and not is_value(cell) and is_value(second.cell(i)) for i, cell in enumerate(first.cells))
    return (has_word or len(first.cells) == 1) and any(
        len(row.cells) > 1 and not any(map(is_value, row.cells)) for row in between
    )


def _uncommented(row: Row, width: int) -> Row:
    first = row.cells[0].removeprefix("#").strip()
    if first:
        return Row(row.line, [first, *row.cells[1:]])
    return Row(row.line, row.cells[1:]) if len(row.cells) > width else row  # "#" may head the row numbers
