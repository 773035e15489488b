"""Label lists: on each line an image file and, optionally, its label."""

import re
from collections.abc import Iterator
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
from lrx.data.tabular.csv_layout import find_layout
from lrx.data.tabular.grid import Grid, Row, open_grid
from lrx.data.tabular.index_columns import numbers_rows
from lrx.data.tabular.numbers import decimal_mark, is_truth_value, looks_numeric, plain
from lrx.data.tabular.totals import without_totals

LABEL_COLUMNS = ("label", "labels", "class", "target", "category", "y", "class id", "class index", "class name")

_SUFFIX = "(?:" + "|".join(map(re.escape, IMAGE_SUFFIXES)) + ")"
_MENTION = re.compile(rf"""{_SUFFIX}(?=["'\s,;|]|$)""", re.IGNORECASE)
_SPACED = re.compile(rf"""(["']?)(.+?{_SUFFIX})\1(?:\s+(.*))?""", re.IGNORECASE)


def is_label_list(path: Path) -> bool:
    return any(_MENTION.search(cell) for row in Grid(path).sample() if not row.is_comment for cell in row.cells)


def list_rows(path: Path, context: ReadContext) -> Rows:
    header, rows, column = _parse(path)
    target = context.preprocessing.target
    labels = _labels(path, header, rows, column, context.encoder, target) if context.encoder else None
    kept = context.kept(len(rows), _groupings(header, rows, column, target))
    rows = [rows[row] for row in kept]
    names = [row.cells[column] for row in rows]
    files = located(path, rows, column)
    return image_rows(names, lambda row: Path(files[row]), None if labels is None else labels[kept], context)


def _groupings(header: list[str], rows: list[Row], files: int, target: str | None) -> Iterator[list[str]]:
    """What the list may be sorted by: its labels, any other column, or its images' folders."""
    wanted = [folded(target)] if target else LABEL_COLUMNS
    named = [i for i, name in enumerate(header) if folded(name) in wanted]
    for column in named or range(len(rows[0].cells)):
        yield _column(rows, column)
    yield [name.replace("\\", "/").rpartition("/")[0] for name in _column(rows, files)]


def _column(rows: list[Row], column: int) -> list[str]:
    return [row.cell(column) for row in rows]


def _parse(path: Path) -> tuple[list[str], list[Row], int]:
    """The header's cells (if any), the rows below it, and the column of the file names."""
    layout = find_layout(_grid(path), is_image)
    rows = list(without_totals(layout.rows(), path))
    column = next((i for row in rows for i, cell in enumerate(row.cells) if is_image(cell)), None)
    if column is None:
        raise LrxError(f"{path}: no line names an image file. Expected lines such as 'cat.jpg,3' or 'cat.jpg 3'.")
    if len(layout.header) == layout.width and _looks_like_entry(layout.header, column):
        rows.insert(0, Row(layout.first_line - 1, layout.header))
    for row in rows:
        if not is_image(row.cell(column)):
            text = " ".join(row.cells)[:80]
            raise LrxError(f"{path}: line {row.line} ({text!r}) names no image file. Correct or remove it.")
    return layout.header, rows, column


def _looks_like_entry(cells: list[str], column: int) -> bool:
    """Whether the row above the first image is no header, but an entry with a misspelt or unknown kind of file."""
    numbered = len(cells) == 2 and looks_numeric(cells[1 - column]) and cells not in (["0", "1"], ["", "0"])
    return numbered or bool(re.fullmatch(r"\S+\.[A-Za-z]\w{1,3}", cells[column]))


def _grid(path: Path) -> Grid:
    """Spaces separate cells only where they cannot be part of a file name: around quotes, or after row numbers."""
    grid = open_grid(path, is_image)
    if grid.separator not in (None, " "):
        return grid
    entries = [row.cells[0] for row in Grid(path).sample() if _MENTION.search(row.cells[0]) and not row.is_comment]
    quoted = all(re.match(r'"[^"]*"\s+"', line) for line in entries)
    numbered = all(re.match(rf"\d+\s+\S+{_MENTION.pattern}", line, re.IGNORECASE) for line in entries)
    if quoted or (numbered and not (path.parent / " ".join(entries[0].split()[:2])).exists()):
        return Grid(path, " ")
    return _SpacedList(path)


class _SpacedList(Grid):
    """Rows whose file name ends at its extension, so that both it and a class name may hold spaces."""

    def rows(self) -> Iterator[Row]:
        for row in super().rows():
            text = row.cells[0].rstrip(",;|\t ")
            if match := _SPACED.fullmatch(text):
                label = match[3] or ""
                several = all(looks_numeric(word) or is_truth_value(word) for word in label.split())
                yield Row(row.line, [match[2], *(label.split() if several else [label.strip("\"'")])])
            elif text:
                yield Row(row.line, [word.strip('"') for word in text.split()])


def _labels(
    path: Path, header: list[str], rows: list[Row], column: int, encoder: LabelEncoder, target: str | None
) -> Array | None:
    columns = _label_columns(path, header, rows, column, encoder, target)
    if not columns:
        return None
    table = [Row(row.line, [row.cell(i) for i in columns]) for row in rows]
    mark = decimal_mark(table, path)
    texts = np.array([[plain(cell, mark) for cell in row.cells] for row in table], object)
    return encoder.from_file(texts, lambda row: f"{path}: line {rows[row].line}")


def _label_columns(
    path: Path, header: list[str], rows: list[Row], files: int, encoder: LabelEncoder, target: str | None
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


def _index_columns(header: list[str], rows: list[Row], files: int, target: str | None) -> list[int]:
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
