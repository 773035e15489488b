"""Label lists: on each line an image file and, optionally, its label."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.progress import note
from lrx.core.tasks import Task
from lrx.core.tensors import Array
from lrx.data.batch import Rows
from lrx.data.labels.encoder import LabelEncoder
from lrx.data.names import folded, listed
from lrx.data.readers.context import ReadContext
from lrx.data.readers.image_files import IMAGE_SUFFIXES, image_rows, is_image
from lrx.data.readers.listed_files import located
from lrx.data.tabular.grid import SEPARATORS, Record, is_comment, lines, records, split
from lrx.data.tabular.index_columns import column_names, numbers_rows
from lrx.data.tabular.numbers import decimal_mark, is_truth_value, looks_numeric, plain
from lrx.data.tabular.totals import without_totals
from lrx.data.tabular.typed_files import has_typed_cells

LABEL_COLUMNS = ("label", "labels", "class", "target", "category", "y", "class id", "class index", "class name")

_SUFFIX = "(?:" + "|".join(map(re.escape, IMAGE_SUFFIXES)) + ")"
_MENTION = re.compile(rf"""{_SUFFIX}(?=["'\s,;|]|$)""", re.IGNORECASE)
_SPACED = re.compile(rf"""(["']?)(.+?{_SUFFIX})\1(?:\s+(.*))?""", re.IGNORECASE)


def is_label_list(sample: list[str]) -> bool:
    return any(_MENTION.search(line) for line in sample if not is_comment(line))


def list_rows(path: Path, sample: list[str], context: ReadContext) -> Rows:
    header, rows, column = _parse(path, sample)
    target = context.preprocessing.target
    labels = _labels(path, header, rows, column, context.encoder, target) if context.encoder else None
    kept = context.kept(len(rows), _groupings(header, rows, column, target))
    rows = [rows[row] for row in kept]
    names = [row.cells[column] for row in rows]
    files = located(path, rows, column)
    return image_rows(names, lambda row: Path(files[row]), None if labels is None else labels[kept], context)


def _groupings(header: list[str], rows: list[Record], files: int, target: str | None) -> Iterator[list[str]]:
    """What the list may be sorted by: its labels, any other column, or its images' folders."""
    wanted = [folded(target)] if target else LABEL_COLUMNS
    named = [i for i, name in enumerate(header) if folded(name) in wanted]
    for column in named or range(len(rows[0].cells)):
        yield _column(rows, column)
    yield [name.replace("\\", "/").rpartition("/")[0] for name in _column(rows, files)]


def _column(rows: list[Record], column: int) -> list[str]:
    return [cells[column] if column < len(cells) else "" for _, cells in rows]


def _parse(path: Path, sample: list[str]) -> tuple[list[str], list[Record], int]:
    """The header's cells (if any), the rows below it, and the column of the file names."""
    separator = _separator(path, sample)
    rows = list(records(path, separator) if separator else _spaced(lines(path)))
    rows = [row for row in rows if not is_comment(row.cells[0])]
    start = next((i for i, row in enumerate(rows) if any(map(is_image, row.cells))), None)
    if start is None:
        raise LrxError(f"{path}: no line starts with an image file. Expected lines such as 'cat.jpg,3' or 'cat.jpg 3'.")
    column = [is_image(cell) for cell in rows[start].cells].index(True)
    # The line above the first image is a title or a header, unless it looks like an entry with another kind of file.
    if start and len(rows[start - 1].cells) == len(rows[start].cells) and _looks_listed(rows[start - 1], column):
        start -= 1
    body = list(without_totals(rows[start:], path))
    for line, cells in body:
        if len(cells) <= column or not is_image(cells[column]):
            raise LrxError(f"{path}: line {line} ({' '.join(cells)[:80]!r}) names no image file. Correct or remove it.")
    # A short header lacks the name of R's row names, or is a title.
    header = rows[start - 1].cells if start else []
    return column_names(header, body if column else []), body, column


def _separator(path: Path, sample: list[str]) -> str | None:
    """None if each line is a file name, which may hold spaces, and then any label."""
    if has_typed_cells(path):
        return "\t"
    counts = {mark: sum(_names_an_image(split(line, mark)) for line in sample) for mark in SEPARATORS}
    if any(counts.values()):
        return max(counts, key=counts.__getitem__)
    entries = [cells for line in sample if any(map(is_image, cells := split(line, " ")))]
    if entries and all(re.match(r'"[^"]*"\s+"', line) for line in sample if _MENTION.search(line)):
        return " "  # R's write.table quotes every name
    numbered = entries and all(cells[0].isdecimal() and is_image(cells[1]) for cells in entries)
    return " " if numbered and not (path.parent / " ".join(entries[0][:2])).exists() else None


def _names_an_image(cells: list[str]) -> bool:
    return len(cells) > 1 and any(map(is_image, cells))


def _looks_listed(row: Record, column: int) -> bool:
    numbered = len(row.cells) == 2 and looks_numeric(row.cells[1 - column]) and row.cells not in (["0", "1"], ["", "0"])
    return numbered or bool(re.fullmatch(r"\S+\.[A-Za-z]\w{1,3}", row.cells[column]))


def _spaced(text: Iterable[str]) -> Iterator[Record]:
    """Rows whose file name ends at its extension, so that both it and a class name may hold spaces."""
    for number, line in enumerate(text, 1):
        line = line.strip().rstrip(",;|\t ")
        if match := _SPACED.fullmatch(line):
            label = match[3] or ""
            several = all(looks_numeric(word) or is_truth_value(word) for word in label.split())
            values = label.split() if several else [label.strip("\"'")]
            yield Record(number, [match[2], *values])
        elif line:
            yield Record(number, split(line, " ") or [line])


def _labels(
    path: Path, header: list[str], rows: list[Record], column: int, encoder: LabelEncoder, target: str | None
) -> Array | None:
    columns = _label_columns(path, header, rows, column, encoder, target)
    if not columns:
        return None
    table = [Record(line, [cells[i] if i < len(cells) else "" for i in columns]) for line, cells in rows]
    mark = decimal_mark(table, path)
    texts = np.array([[plain(cell, mark) for cell in row.cells] for row in table], object)
    return encoder.from_file(texts, lambda row: f"{path}: line {rows[row].line}")


def _label_columns(
    path: Path, header: list[str], rows: list[Record], files: int, encoder: LabelEncoder, target: str | None
) -> list[int]:
    """Which columns hold labels, in the order of the outputs. `files` is the column of file names."""
    width = max(len(row.cells) for row in rows)
    headed = len(header) >= width
    indices = _index_columns(header if headed else [], rows, files, target)
    others = [i for i in range(width) if i != files and i not in indices]
    if not others:
        if indices and (not headed or any(header[i] for i in indices)):
            name = header[indices[0]] if headed else indices[0] + 1
            note(f"{path}: column {name!r} holds row numbers, not labels. If they are labels, add --target {name}.")
        elif len(header) > 1 + len(indices):
            note(f"{path}: only the column of file names is filled in, so it is read without labels.")
        return []
    names = {i: header[i] if headed else str(i + 1) for i in others}
    named = [i for i in others if folded(names[i]) in ([folded(target)] if target else LABEL_COLUMNS)]
    if target and len(named) == 1:
        return named
    if target and headed and not named:
        raise LrxError(f"{path}: has no column {target!r} among {listed(names.values())}. Name one with --target.")
    if headed and encoder.task is Task.MULTILABEL and (by_class := _class_columns(path, names, encoder)):
        return by_class
    if encoder.task in (Task.MULTILABEL, Task.REGRESSION) and encoder.count in (None, len(others)):
        return others
    if len(named) == 1:
        return named
    if len(others) > 1:
        raise LrxError(
            f"{path}: any of the columns {listed(names.values())} may hold the label. Name it with --target "
            "(a class name that contains the separator needs quotes), or check --task."
        )
    if headed:
        note(f"{path}: the labels are taken from the column {names[others[0]]!r}.")
    return others


def _index_columns(header: list[str], rows: list[Record], files: int, target: str | None) -> list[int]:
    """The columns that only number the rows. Without a header, only the first can."""
    if not header:
        return [0] if target != "1" and numbers_rows(None, _column(rows, 0)) else []
    untargeted = [(i, name) for i, name in enumerate(header) if not target or folded(name) != folded(target)]
    return [i for i, name in untargeted if (not name and i < max(1, files)) or numbers_rows(name, _column(rows, i))]


def _class_columns(path: Path, names: dict[int, str], encoder: LabelEncoder) -> list[int]:
    """Each class's column, if the header has them all. Otherwise those it has must already be in their places."""
    classes = encoder.classes
    if classes is None:
        return []
    found = {i: classes.find(name, str(path)) for i, name in names.items() if name in classes}
    if sorted(found.values()) == list(range(len(classes))):
        return sorted(found, key=found.__getitem__)
    if any(found.get(i, place) != place for place, i in enumerate(names)):
        raise LrxError(
            f"{path}: the columns {listed(names.values())} are neither the {len(classes)} classes, once each, nor in "
            "their order. Name the columns as --classes does."
        )
    return []
