"""Class lists that are tables: a name and an index for each class, among other columns."""

from pathlib import Path

from lrx.core.errors import LrxError
from lrx.data.labels.class_index import SYNSET
from lrx.data.names import folded
from lrx.data.tabular.grid import SEPARATORS, Record, split
from lrx.data.tabular.index_columns import column_names
from lrx.data.tabular.numbers import looks_numeric

NAME_COLUMNS = ("name", "class name", "label name", "display name", "class", "label", "category")
_INDEX_COLUMNS = ("index", "id", "idx", "class id", "class index", "label id", "label", "class")


def numbered_columns(lines: list[str], file: Path) -> list[tuple[int, str]]:
    """The indices and names, if the lines are such a table. A name and an index alone are a numbered list instead."""
    for separator in (*SEPARATORS, " "):
        header, body = _table([split(line, separator) for line in lines])
        if len(body) < 2 or len(body[0]) < 2:
            continue
        columns = list(zip(*body, strict=True))
        numeric = [i for i, cells in enumerate(columns) if all(map(looks_numeric, cells))]
        texts = [i for i in range(len(columns)) if i not in numeric]
        named = [i for name in NAME_COLUMNS for i in texts if header and folded(header[i]) == name]
        distinct = [i for i in texts if len(set(columns[i])) == len(body)]
        if separator == " " and not lines[-1].startswith('"'):  # spaces also stand inside "class 1" and "Boeing 747"
            numbered = any(_counts(columns[i]) for i in numeric)
            one_name = numbered and bool(named or len(texts) == 1) and (named or texts)[0] in distinct
            is_table = one_name and (len(columns) > 2 or texts == [0])
        else:
            is_table = bool(named or (len(columns) > 2 and numeric and texts))
        if not is_table:
            continue
        if not named and len(texts) > 1 and SYNSET.fullmatch(columns[texts[0]][0]):
            names = [f"{row[texts[0]]} {row[texts[1]]}" for row in body]
        else:
            names = list(columns[(named or distinct or texts)[0]])
        return list(zip(_indices(header, columns, numeric, file), names, strict=True))
    return []


def _table(rows: list[list[str]]) -> tuple[list[str], list[list[str]]]:
    """The header, if any, and the rows of equal length below it. Shorter rows above them are titles."""
    width = len(rows[-1]) if rows else 0
    start = next((i for i, row in enumerate(rows) if len(row) == width), 0)
    body = rows[start:]
    if any(len(row) != width for row in body) or start > min(4, len(body)) or len(body) < 2:
        return [], []
    numeric = [i for i in range(width) if all(looks_numeric(row[i]) for row in body[1:])]
    names_a_column = folded(body[0][0]) in NAME_COLUMNS and body[0][0] != body[1][0] and not numeric
    if names_a_column or any(not looks_numeric(body[0][i]) for i in numeric):
        return column_names(body[0], []), body[1:]
    above = column_names(rows[start - 1], [Record(0, row) for row in body]) if start else []
    known = any(folded(name) in NAME_COLUMNS for name in above)
    if len(above) == width and known:
        return above, body
    # A line above that starts with a number is an entry, whose name has fewer commas.
    return ([], []) if any(row and looks_numeric(row[0]) for row in rows[:start]) else ([], body)


def _counts(cells: tuple[str, ...]) -> bool:
    """Whether the cells are the numbers from 0 or from 1, in any order."""
    numbers = sorted(int(cell) if cell.isdecimal() else -1 for cell in (cell.removesuffix(".0") for cell in cells))
    return numbers[0] in (0, 1) and numbers == list(range(numbers[0], numbers[0] + len(cells)))


def _indices(header: list[str], columns: list[tuple[str, ...]], numeric: list[int], file: Path) -> list[int]:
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
