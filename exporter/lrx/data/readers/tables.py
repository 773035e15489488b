"""Tables: one input on each line, and a number or a category in each column."""

from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.features import features_named
from lrx.core.progress import note
from lrx.core.tasks import Task
from lrx.core.tensors import Array
from lrx.data.batch import Batch, Rows, row_names
from lrx.data.labels.encoder import LabelEncoder
from lrx.data.names import listed
from lrx.data.readers.context import ReadContext
from lrx.data.readers.disk_arrays import StoredArray, spool
from lrx.data.readers.limiting import is_mixed
from lrx.data.tabular.columns import Block, Column, joined_column
from lrx.data.tabular.grid import SAMPLE_ROWS
from lrx.data.tabular.index_columns import numbers_rows
from lrx.data.tabular.numbers import all_plain, plain
from lrx.data.tabular.numeric_tables import NumericTable, open_table
from lrx.data.tabular.totals import UnmarkedTotals

_FEWEST_LABELS = 1000  # that --limit looks at, to see whether a table is sorted


def table_rows(path: Path, context: ReadContext) -> Rows:
    adapter = context.only_input()
    preprocessing = context.preprocessing
    stored = features_named(preprocessing.columns, preprocessing.categories) if preprocessing.columns else None
    expected = [name for name in (preprocessing.target, *(stored.columns if stored else ())) if name]
    table = open_table(path, expected, preprocessing.categories)
    columns, label = feature_columns(table, stored.columns if stored else None, preprocessing.target)
    features = stored or features_named([table.layout.names[column] for column in columns], None)
    wanted = adapter.spec.shape[-1] if adapter.spec.shape and len(adapter.spec.shape) == 2 else None
    if wanted not in (None, len(features.sources)):
        names = listed(table.layout.names[i] for i in columns)
        way_out = "Name the label column with --target." if label is None else "Keep only the model's columns."
        raise LrxError(
            f"{path}: has {len(features.sources)} feature columns ({names}), but the model takes {wanted}. {way_out}"
        )
    first = table.numbers(next(table.blocks(limit=1)), columns)
    adapter.from_table(features.of(first), ("0",))  # refuse before the long read
    cells, chosen, labels = _cells_and_labels(table, columns, label, context)

    def read(places: Array) -> list[Batch]:
        rows = chosen[places]
        names = row_names(rows.tolist())
        feed = adapter.from_table(features.of(cells[rows]), names)
        return [Batch({adapter.spec.name: feed}, None if labels is None else labels[rows], names)]

    return Rows(len(chosen), labels is not None, read)


def _cells_and_labels(
    table: NumericTable, columns: list[int], label: int | None, context: ReadContext
) -> tuple[StoredArray, Array, Array | None]:
    """The features' cells, the numbers of the rows that --limit keeps, and the labels if the job uses them."""
    encoder = context.encoder
    found: list[Block] = []  # of the labels alone
    kept = None
    needed = context.limit
    if label is not None and context.limit:
        found.append(_labels_for_limit(table, label, context.limit))
        kept = context.kept(len(found[0].lines), [found[0].columns[0].values.astype(str)])
        needed = max(context.limit, int(kept[-1]) + 1)

    def blocks() -> Iterator[Array]:
        texts = [] if encoder and encoder.task is Task.REGRESSION else [label]  # 007 may be the name of a class
        for block, values in number_blocks(table, columns, needed, texts):
            if encoder and label is not None and kept is None:
                found.append(Block(block.lines, [_plain_labels(block.columns[label], table.decimal_mark)]))
            yield values

    cells = spool(blocks(), (len(columns),), np.dtype(np.float64))
    labels = _encoded(found, encoder, table.path) if encoder and found else None
    return cells, np.arange(len(cells)) if kept is None else kept, labels


def feature_columns(
    table: NumericTable, stored: tuple[str, ...] | None, target: str | None
) -> tuple[list[int], int | None]:
    """The features' columns in the model's order, and the target's."""
    label = None if target is None else table.layout.find(target)
    has = (
        f"Its columns are {listed(filter(None, table.layout.names))}"
        if table.layout.header
        else "It has no header, so its columns go by number, from 1"
    )
    if stored is None:
        if target is not None and label is None:
            raise LrxError(f"{table.path}: has no column {target!r}. {has}. Name one with --target.")
        features = [i for i in range(_index_columns(table), len(table.layout.names)) if i != label]
        if not features or not all(table.layout.names[i] for i in features):
            raise LrxError(f"{table.path}: has no feature columns, or one without a name. {has}. Correct the header.")
        stored = tuple(table.layout.names[i] for i in features)
    found = [table.layout.find(name) for name in stored]
    if missing := [name for name, column in zip(stored, found, strict=True) if column is None]:
        raise LrxError(f"{table.path}: lacks the model's column(s) {listed(missing)}. {has}. Correct the header.")
    if label is not None and label in found:
        raise LrxError(f"--target {target}: is one of the model's features. Name the column of the labels.")
    if target is not None and label is None:
        if not table.layout.header and len(table.layout.names) > len(stored):
            raise LrxError(f"{table.path}: has no column {target!r}. {has}. Name one with --target.")
        note(f"{table.path}: has no column {target!r}, so it is read without labels.")
    return [column for column in found if column is not None], label


def _index_columns(table: NumericTable) -> int:
    """How many columns at the left only number or name the rows."""
    rows = list(islice(table.rows(), SAMPLE_ROWS))
    for column, name in enumerate(table.layout.names):
        if name and not numbers_rows(name, [row.cells[column] for row in rows]):
            return column
    return 0


def number_blocks(
    table: NumericTable, columns: list[int], limit: int | None = None, texts: Collection[int | None] = ()
) -> Iterator[tuple[Block, Array]]:
    """The table's `blocks`, each with the numbers in those columns."""
    left_out: list[int] = []
    unmarked = UnmarkedTotals(len(columns))
    last_line = 0
    count = 0
    for block in table.blocks(limit, left_out, texts):
        values = table.numbers(block, columns)
        unmarked.add(values)
        last_line = block.lines[-1]
        count += len(block.lines)
        yield block, values
    if count != limit:  # otherwise the last row read need not be the table's
        unmarked.refuse_if_found(table.path, last_line)
    if left_out:
        note(f"{table.path}: the totals on line {listed(left_out)} are not inputs, so they are left out.")


def _labels_for_limit(table: NumericTable, column: int, limit: int) -> Block:
    """The labels that --limit chooses among: the first, or all if they are sorted."""
    lines = []
    texts = []
    for row in table.rows():
        lines.append(row.line)
        texts.append(plain(row.cells[column], table.decimal_mark))
        if len(texts) == max(limit + 1, _FEWEST_LABELS) and is_mixed(texts):
            return Block(np.array(lines[:limit]), [Column.of(texts[:limit])])
    return Block(np.array(lines), [Column.of(texts)])


def _plain_labels(column: Column, decimal_mark: str) -> Column:
    if not column.is_text:
        return column
    return Column(np.array(all_plain(column.values.tolist(), decimal_mark), object), column.places)


def _encoded(blocks: list[Block], encoder: LabelEncoder, path: Path) -> Array:
    lines = np.concatenate([block.lines for block in blocks])
    values, places = joined_column([block.columns[0] for block in blocks])
    first_lines = np.full(len(values), lines[-1])
    np.minimum.at(first_lines, places, lines)
    return encoder.from_file(values[:, None], lambda value: f"{path}: line {first_lines[value]}")[places]
