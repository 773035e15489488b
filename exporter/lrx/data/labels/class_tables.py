"""Class lists that are tables: a name and an index for each class, among other columns."""

import re
from pathlib import Path

from lrx.core.errors import LrxError
from lrx.data.labels.class_index import SYNSET
from lrx.data.names import folded
from lrx.data.tabular.csv_layout import Layout, find_layout
from lrx.data.tabular.grid import Grid, Row, open_grid
from lrx.data.tabular.numbers import looks_numeric

NAME_COLUMNS = ("name", "class name", "label name", "display name", "class", "label", "category")
_INDEX_COLUMNS = ("index", "id", "idx", "class id", "class index", "label id", "label", "class")
_QUOTED_CELLS = re.compile(r'"[^"]*"([\t;|, ])"')  # as R writes them
_MARKDOWN = re.compile(r"```.*|[-:]{3,}")
_MOST_LINES_ABOVE = 5  # titles and the header

Column = list[str]


def table_classes(file: Path) -> list[tuple[int, str]]:
    """The indices and names, if the file is such a table. A name and an index alone are a numbered list instead."""
    lines = [row for row in Grid(file).sample() if not row.is_comment]
    quoted = _QUOTED_CELLS.match(lines[-1].cells[0]) if lines else None
    grid = Grid(file, quoted[1]) if quoted else open_grid(file, _shows_a_table)
    layout = find_layout(grid, looks_numeric, NAME_COLUMNS, _is_header)
    is_title = len(layout.header) < layout.width or (len(layout.header) > layout.width and grid.separator == " ")
    header = [] if is_title else layout.header
    rows = [row for row in layout.rows() if not _MARKDOWN.fullmatch("".join(row.cells))]
    lines_above = sum(row.line < layout.first_line for row in lines)
    width = len(header) or layout.width
    named = [i for name in NAME_COLUMNS for i, other in enumerate(header) if folded(other) == name]
    fewest_cells = 1 if named and grid.separator != " " else width
    ragged = any(not fewest_cells <= len(row.cells) <= width for row in rows)
    if width < 2 or ragged or lines_above > _MOST_LINES_ABOVE:
        return []  # names such as "tench, Tinca tinca" hold the separator
    columns = [[" ".join(row.cell(i).split()) for row in rows] for i in range(width)]
    numeric = [i for i, cells in enumerate(columns) if all(map(looks_numeric, cells))]
    texts = [i for i, cells in enumerate(columns) if i not in numeric and all(cells)]
    distinct = [i for i in texts if len(set(columns[i])) == len(rows)]
    chosen = next(iter([i for i in named if i not in numeric] or distinct or texts or named), None)
    if grid.separator == " " and not quoted:
        # Spaces also stand inside names, such as "class 1" and "Boeing 747".
        one_name = chosen in distinct and (chosen in named or len(texts) == 1)
        is_table = one_name and any(_counts(columns[i]) for i in numeric) and (width > 2 or texts == [0])
    elif not numeric and _lists_synonyms(lines, layout):
        is_table = False
    else:
        is_table = bool(named or (numeric and (width > 2 or (header and all(header) and not texts))))
    if not is_table or (len(rows) < 2 and not named):
        return []
    if chosen is None or not rows or not all(columns[chosen]):
        raise LrxError(f"{file}: no column gives every class a name. Put the names in a column headed 'name'.")
    names = columns[chosen]
    if not named and len(texts) > 1 and SYNSET.fullmatch(columns[texts[0]][0]):
        names = [f"{synset} {name}" for synset, name in zip(columns[texts[0]], columns[texts[1]], strict=True)]
    indices = _indices(header, columns, [i for i in numeric if i != chosen], file)
    return list(zip(indices, names, strict=True))


def _lists_synonyms(lines: list[Row], layout: Layout) -> bool:
    """Whether what looks like a header, such as "label, tag", is one class among lines such as "cat, feline"."""
    if layout.grid.separator != "," or not layout.header:
        return False
    *titles, header = (row.cells[0].rstrip(", ") for row in lines if row.line < layout.first_line)
    return ", " in header or any("," in title for title in titles)


def _shows_a_table(cell: str) -> bool:
    return looks_numeric(cell) or folded(cell) in NAME_COLUMNS


def _is_header(row: Row, below: list[Row]) -> bool:
    """Whether a row such as "3 classes" has a word above a column of numbers."""
    words = [i for i, cell in enumerate(row.cells) if not looks_numeric(cell)]
    return len(below) > 1 and any(all(looks_numeric(other.cell(i)) for other in below) for i in words)


def _counts(cells: Column) -> bool:
    """Whether the cells are the numbers from 0 or from 1, in any order."""
    numbers = sorted(int(cell) if cell.isdecimal() else -1 for cell in (cell.removesuffix(".0") for cell in cells))
    return numbers[0] in (0, 1) and numbers == list(range(numbers[0], numbers[0] + len(cells)))


def _indices(header: list[str], columns: list[Column], numeric: list[int], file: Path) -> list[int]:
    size = len(columns[0])
    cells = {i: [cell.removesuffix(".0") for cell in columns[i]] for i in numeric}
    whole = {i: list(map(int, texts)) for i, texts in cells.items() if all(map(str.isdecimal, texts))}
    named = [i for i in whole if header and folded(header[i]) in _INDEX_COLUMNS]
    counting = [i for i in whole if _counts(columns[i])]
    # pandas and R number the rows in a column without a name, which gives way to the list's own numbers.
    own = [i for i in counting if not header or header[i]]
    candidates = [i for i in named if i in counting] or named or own or counting
    if header and not candidates:
        return list(range(size))
    orders = {tuple(number - min(whole[i]) for number in whole[i]) for i in candidates}
    if len(orders) != 1:
        raise LrxError(
            f"{file}: {'several columns' if orders else 'no column'} may be the index, which numbers the classes from "
            "0 or 1. Keep only the columns of the index and the name, or list only the names, in the outputs' order."
        )
    return whole[candidates[-1]]
