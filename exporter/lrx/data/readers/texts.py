"""Text: the lines of a file, a column of a table, or a list of strings."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tasks import Task
from lrx.core.tensors import MASK_INPUT, Array
from lrx.data.batch import Batch, Rows, row_names
from lrx.data.names import folded, listed
from lrx.data.preprocessing.tokenizing import TextEncoder
from lrx.data.readers.arrays import as_array, class_groupings
from lrx.data.readers.context import ReadContext
from lrx.data.tabular.csv_layout import Layout
from lrx.data.tabular.grid import Grid
from lrx.data.tabular.typed_files import has_typed_cells

_SEPARATORS = {".tsv": "\t", ".csv": ",;\t|"}
_LABEL_COLUMNS = ("label", "labels", "class", "target", "category")


def is_text_file(path: Path, context: ReadContext) -> bool:
    """For other models, the same kinds of file hold numbers or the names of images."""
    takes_text = context.options.text or context.preprocessing.tokenizer or MASK_INPUT in context.adapters
    return bool(takes_text) and (path.suffix.lower() in (".txt", *_SEPARATORS) or has_typed_cells(path))


def is_text_list(source: Any) -> bool:
    """Whether it is a list of strings, or a tuple of such a list and their labels."""
    texts = source[0] if _is_pair(source) else source
    return isinstance(texts, list | tuple) and len(texts) > 0 and all(isinstance(text, str) for text in texts)


def text_file_rows(path: Path, context: ReadContext) -> Rows:
    encode = _encoder(context)
    if path.suffix.lower() != ".txt":
        return _table_rows(path, encode, context)
    lines = list(Grid(path).rows())
    kept = [lines[place] for place in context.kept(len(lines))]
    return _rows([row.cells[0] for row in kept], None, [row.line - 1 for row in kept], encode)


def text_list_rows(source: Any, context: ReadContext) -> Rows:
    texts, given = (source[0], as_array(source[1])) if _is_pair(source) else (source, None)
    if given is not None and given.shape[:1] != (len(texts),):
        raise LrxError(f"{context.title}: has {len(texts)} texts and {given.size} labels. Give one label for each.")
    kept = context.kept(len(texts), class_groupings(given))
    labels = None
    if given is not None and context.encoder and _takes_labels(context):
        labels = context.encoder(given, lambda row: f"{context.title}: row {row}")[kept]
    return _rows([str(texts[row]) for row in kept], labels, kept.tolist(), _encoder(context))


def _is_pair(source: object) -> bool:
    return isinstance(source, tuple) and len(source) == 2 and not isinstance(source[0], str)


def _encoder(context: ReadContext) -> TextEncoder:
    inputs = [adapter.spec for adapter in context.adapters.values()]
    return TextEncoder(context.preprocessing.tokenizer, inputs, context.title)


def _takes_labels(context: ReadContext) -> bool:
    """One label for a whole text says nothing about its tokens."""
    return context.encoder is not None and context.encoder.task is not Task.TOKENS


def _rows(texts: Sequence[str], labels: Array | None, numbers: Sequence[int], encode: TextEncoder) -> Rows:
    def read(places: Array) -> list[Batch]:
        inputs = encode([texts[place] for place in places])
        names = row_names(numbers[place] for place in places)
        if not (filled := inputs[MASK_INPUT].any(axis=1)).all():
            raise LrxError(f"The text in row {names[filled.argmin()]} gives no tokens. Correct or remove it.")
        return [Batch(inputs, None if labels is None else labels[places], names, encode.padding)]

    return Rows(len(texts), labels is not None, read, thread_safe=False, padded=encode.padding is not None)


def _table_rows(path: Path, encode: TextEncoder, context: ReadContext) -> Rows:
    layout, column = _text_column(path, context.options.text)
    label = _label_column(layout, context.preprocessing.target)
    lines = []
    texts = []
    words = []
    for row in layout.grid.rows():  # a text may start with "# ", so no row is a comment
        if row.line < layout.first_line:
            continue
        if len(row.cells) > layout.width:
            raise LrxError(
                f"{path}: line {row.line} has {len(row.cells)} cells, but the table has {layout.width} columns. "
                "Put quotes around a text that holds the separator."
            )
        if not row.cell(column):
            raise LrxError(f"{path}: line {row.line} has no text in the column {layout.names[column]!r}. Remove it.")
        lines.append(row.line)
        texts.append(row.cell(column))
        words.append("" if label is None else row.cell(label))
    kept = context.kept(len(texts), [words])
    labels = None
    if label is not None and context.encoder and _takes_labels(context):
        cells = np.array(words, object)[:, None]
        labels = context.encoder.from_file(cells, lambda row: f"{path}: line {lines[row]}")[kept]
    return _rows([texts[row] for row in kept], labels, kept.tolist(), encode)


def _text_column(path: Path, name: str | None) -> tuple[Layout, int]:
    """The first row is the header. The separator is the one that splits it into the most names."""
    grids = [Grid(path, separator) for separator in _SEPARATORS.get(path.suffix.lower(), "\t")]
    headers = [(grid, header) for grid in grids if (header := next(grid.rows(), None))]
    if not headers:
        raise LrxError(f"{path}: holds no inputs. Give data with at least one row.")
    grid, header = max(headers, key=lambda found: len(found[1].cells))
    layout = Layout(grid, header.cells, header.line + 1, len(header.cells))
    column = layout.find(name) if name else None
    if column is None:
        problem = f"has no column {name!r}" if name else "is a table, and the model takes text"
        raise LrxError(f"{path}: {problem}. Its columns are {listed(layout.names)}. Name one with --text.")
    return layout, column


def _label_column(layout: Layout, target: str | None) -> int | None:
    if target is None:
        return next((i for i, name in enumerate(layout.names) if folded(name) in _LABEL_COLUMNS), None)
    if (column := layout.find(target)) is None:
        raise LrxError(
            f"{layout.grid.path}: has no column {target!r}. Its columns are {listed(layout.names)}. "
            "Name one with --target."
        )
    return column
