"""--standardize: finding how a model takes a table's categorical columns, by trying the usual ways on the table."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations, islice, product

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.features import Categories, features_named, indicator
from lrx.core.preprocessing import Preprocessing
from lrx.core.tasks import Task
from lrx.core.tensors import Array
from lrx.data.names import listed
from lrx.data.readers.training_tables import standardization
from lrx.pytorch.exporting.standardize.choose_scaling import FEWEST_ROWS, batchnorm_losses, label_losses
from lrx.pytorch.exporting.standardize.column_search import Loss, clearly_lower, usual_rules
from lrx.pytorch.exporting.standardize.training_table import TableModel, TrainingTable, sample_table

Layout = tuple[str, ...]  # the features' names, in the model's order

_MISSING_TO_PANDAS = {"NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "#N/A", "<NA>"}
_MOST_SWAPS = 45  # in one column: every pair of ten categories
_NAME_THE_FEATURES = (
    "Name the features in the model's order, as in --columns age,colour=blue,colour=red. "
    "For a column that it takes as one number, list the categories in its order, as in --categories size=low,high."
)


@dataclass(frozen=True)
class _Trial:
    """Runs the model on the table's cells, whose categories are numbers, under one layout or another."""

    stored: Preprocessing
    scaling_given: bool

    def losses(self, loss: Loss, layout: Layout, cells: Array) -> Array:
        """Each row's loss, under the usual scaling that suits this layout best."""
        raw = features_named(layout, self.stored.categories).of(cells[:, self._order(layout)])
        if self.scaling_given:
            return loss((raw - np.array(self.stored.mean or 0.0)) / np.array(self.stored.std or 1.0))
        standardised = (raw - raw.mean(axis=0)) / np.where(np.ptp(raw, axis=0) > 0, raw.std(axis=0), 1)
        tried = (loss(np.where(rule, standardised, raw)) for rule in np.unique(usual_rules(raw), axis=0))
        return min(tried, key=_mean)

    def _order(self, layout: Layout) -> list[int]:
        columns = self.stored.columns or ()
        return [columns.index(name) for name in features_named(layout, self.stored.categories).columns]


def choose_encoding(
    table: TrainingTable, stored: Preprocessing, task: Task | None, model: TableModel
) -> tuple[Preprocessing, list[str]]:
    """`stored`, which has one feature for each column, with the model's own features instead, and remarks on that."""
    layouts = _fitting_layouts(table, stored, model.width)
    if table.columns_given and any(
        len(values or ()) not in (0, 1, model.width) for values in (stored.mean, stored.std)
    ):
        raise LrxError(f"--mean and --std: expected one value for each of the model's {model.width} features.")
    sample = sample_table(table.path, stored, task, model.outputs)
    by_labels = label_losses(model, sample, [])[:1]
    by_batchnorm = batchnorm_losses(model, sample)
    tested = bool(by_labels or by_batchnorm) and len(sample.raw) >= FEWEST_ROWS
    if len(layouts) > 1 and not tested:
        raise _unknown(table, "may take the categories in several ways, and without --target none can be tested")
    layout = layouts[0]
    if tested:
        trial = _Trial(stored, table.columns_given)
        with np.errstate(all="ignore"):
            loss = (by_batchnorm or by_labels)[0]
            losses = {each: trial.losses(loss, each, sample.raw) for each in layouts}
            layout = min(losses, key=lambda each: _mean(losses[each]))
            _require_sorted_categories(table, trial, (by_labels or by_batchnorm)[0], layout, sample.raw)
            _require_clearly_best(table, layout, losses)
    if not table.columns_given:
        fitted = standardization(table.path, stored.target, layout, stored.categories)
        stored = replace(stored, mean=fitted.mean, std=fitted.std)
    found = f"{table.path} shows" if tested else "Assumed"
    remarks = [f"{found} that the model's features are {listed(layout)}."]
    for name, values in (stored.categories or {}).items():
        if name in layout:
            remarks.append(f"The categories of {name} are numbered from 0 in this order: {listed(values)}.")
    return replace(stored, columns=layout), remarks


def _fitting_layouts(table: TrainingTable, stored: Preprocessing, width: int) -> list[Layout]:
    categories = stored.categories or {}
    for name, values in categories.items():
        if name not in table.ordered and (missing := _MISSING_TO_PANDAS.intersection(values)):
            raise _unknown(table, f"may take {min(missing)!r} in {name} as a category, or as a missing value")
    if table.order_given and stored.columns and len(stored.columns) == width:
        return [stored.columns]
    layouts = list(dict.fromkeys(_usual_layouts(stored.columns or (), categories)))
    if fitting := [layout for layout in layouts if len(layout) == width]:
        return fitting
    counts = listed(sorted({len(layout) for layout in layouts}))
    raise _unknown(table, f"takes {width} features, but the usual ways to encode {listed(categories)} give {counts}")


def _usual_layouts(columns: Layout, categories: Categories) -> Iterator[Layout]:
    """Those of pandas' get_dummies, and of scikit-learn's encoders in a ColumnTransformer."""
    several = [name for name in categories if len(categories[name]) > 2]
    for encoding, moved in product(("one-hot", "drop first", "drop if binary", "numbers"), (categories, several)):
        others = [name for name in columns if name not in moved]
        together = [name for name in columns if name in moved]
        for order in (columns, others + together, together + others):
            yield tuple(feature for name in order for feature in _encoded(name, categories, encoding))


def _encoded(column: str, categories: Categories, encoding: str) -> list[str]:
    values = categories.get(column)
    if values is None or encoding == "numbers" or (len(values) == 2 and encoding != "one-hot"):
        return [column]
    return [indicator(column, value) for value in values[encoding == "drop first" :]]


def _require_clearly_best(table: TrainingTable, best: Layout, losses: dict[Layout, Array]) -> None:
    for layout, other in losses.items():
        if layout != best and not clearly_lower(losses[best], other):
            raise _unknown(table, f"fits it about as well with the features {listed(best)} as with {listed(layout)}")


def _require_sorted_categories(table: TrainingTable, trial: _Trial, loss: Loss, layout: Layout, cells: Array) -> None:
    """People often number categories in an order of their own, such as low, medium, high."""
    as_sorted = trial.losses(loss, layout, cells)
    for name, values in (trial.stored.categories or {}).items():
        column = (trial.stored.columns or ()).index(name)
        pairs = () if name in table.ordered else islice(combinations(range(len(values)), 2), _MOST_SWAPS)
        for first, second in pairs:
            swapped = cells.copy()
            swapped[cells[:, column] == first, column] = second
            swapped[cells[:, column] == second, column] = first
            if clearly_lower(trial.losses(loss, layout, swapped), as_sorted):
                raise LrxError(
                    f"--standardize {table.path}: the model does not take the categories of {name} in sorted order. "
                    f"Give its own order, as in --categories {name}={','.join(values[:3])}."
                )


def _mean(losses: Array) -> float:
    return float(np.nan_to_num(losses.mean(), nan=np.inf))


def _unknown(table: TrainingTable, finding: str) -> LrxError:
    return LrxError(f"--standardize {table.path}: the model {finding}. {_NAME_THE_FEATURES}")
