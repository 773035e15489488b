"""What a training table says about a model's features: their names, categories, means and standard deviations."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.features import Categories, features_named
from lrx.core.files import PathLike
from lrx.core.preprocessing import Preprocessing
from lrx.core.tensors import Array
from lrx.data.readers.tables import feature_columns, number_blocks
from lrx.data.tabular.grid import SAMPLE_ROWS
from lrx.data.tabular.numbers import looks_numeric, number
from lrx.data.tabular.numeric_tables import BLOCK_CELLS, NumericTable, is_value, open_table

MOST_CATEGORIES = 1000  # of one column


def standardization(
    path: PathLike, target: str | None, names: Sequence[str] | None = None, categories: Categories | None = None
) -> Preprocessing:
    """The features' means and population standard deviations, as scikit-learn's scaler has them.

    Without `names`, each column but the target is a feature. A column of text, or one that a name such as `colour=red`
    indicates, gets its sorted values as its categories, unless `categories` lists them.
    """
    given = categories or {}
    table = open_table(Path(path), [target] if target else [], given)
    indicated = {name.partition("=")[0] for name in names or () if "=" in name and table.layout.find(name) is None}
    wanted = [name.partition("=")[0] if name.partition("=")[0] in indicated else name for name in names or ()]
    places, label = feature_columns(table, tuple(dict.fromkeys(wanted)) or None, target)
    columns = dict(zip(dict.fromkeys(wanted) or [table.layout.names[place] for place in places], places, strict=True))
    if absent := [name for name in given if name not in columns]:
        raise LrxError(f"--categories: {path} has no feature column {absent[0]!r}.")

    sample = list(islice(table.rows(), SAMPLE_ROWS))
    of_text = {name for name, place in columns.items() if _is_text([row.cells[place] for row in sample])}
    found = _categories(table, {name: columns[name] for name in columns if name in (of_text | indicated) - set(given)})
    categories = {**found, **given}
    table = replace(table, categories=categories)
    features = features_named(names or tuple(columns), categories)
    numeric = label is not None and any(looks_numeric(row.cells[label]) for row in sample[:100])

    def blocks() -> Iterator[Array]:
        rows = max(1, BLOCK_CELLS // len(features.sources))
        for _, block in number_blocks(table, [*places, label] if numeric and label is not None else places):
            for part in np.split(block, range(rows, len(block), rows)):
                yield np.hstack([features.of(part[:, : len(places)]), part[:, len(places) :]])

    mean, std = _moments(blocks())
    return Preprocessing.of(
        columns=names or columns,
        categories=categories or None,
        mean=mean[: len(features.sources)],
        std=std[: len(features.sources)],
        target=None if label is None else table.layout.names[label],
        target_mean=mean[-1] if numeric else None,
        target_std=std[-1] if numeric else None,
    )


def _is_text(cells: list[str]) -> bool:
    """A few words among numbers are mistakes, which the reader then reports."""
    filled = [cell for cell in cells if cell]
    return 2 * sum(not is_value(cell) for cell in filled) > len(filled)


def _categories(table: NumericTable, columns: dict[str, int]) -> dict[str, list[str]]:
    """Each column's values, sorted as pandas and scikit-learn sort them."""
    values: dict[str, set[str]] = {name: set() for name in columns}
    for block in table.blocks(texts=columns.values()) if columns else ():
        for name, place in columns.items():
            values[name].update(block.columns[place].values)
            if len(values[name]) > MOST_CATEGORIES:
                raise LrxError(
                    f"{table.path}: the column {name!r} has more than {MOST_CATEGORIES:,} different values, too many "
                    "to be categories. Name the model's features with --columns."
                )
    return {name: _sorted(cells - {""}, table.decimal_mark) for name, cells in values.items()}


def _sorted(cells: set[str], decimal_mark: str) -> list[str]:
    if all(map(looks_numeric, cells)):
        return [f"{value:.15g}" for value in sorted({number(cell, decimal_mark) for cell in cells})]
    return sorted(cells)


def _moments(blocks: Iterator[Array]) -> tuple[list[float], list[float]]:
    from sklearn.preprocessing import StandardScaler

    scaler = StandardScaler()
    for block in blocks:
        scaler.partial_fit(block)
    return scaler.mean_.tolist(), scaler.scale_.tolist()
