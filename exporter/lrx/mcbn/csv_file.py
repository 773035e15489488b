"""The CSV file of `lrx sample`, which has one row for each input."""

import csv
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from lrx.core.files import atomic
from lrx.mcbn.sampled_data import SampledData
from lrx.tasks.prediction import Columns, Summary


def write_csv(sampled: SampledData, summary: Summary, classes: Sequence[str] | None, path: Path) -> None:
    definition = summary.definition
    columns: Columns = {"name": sampled.names}
    columns |= definition.result_columns(sampled.arrays, classes)
    if sampled.labels is not None:
        columns |= definition.label_columns(sampled.labels)
    if "accept" in sampled.arrays:
        columns["accept"] = sampled.arrays["accept"].astype(int)
    if "novelty" in sampled.arrays:
        columns["novelty"] = sampled.arrays["novelty"]
    if sampled.reasons:
        columns["rejected_for"] = sampled.reasons
    if summary.conformal is not None:
        columns |= definition.conformal_columns(sampled.arrays, classes)
    cells = [column if isinstance(column, np.ndarray) else map(_as_text, column) for column in columns.values()]
    with atomic(path) as staged, staged.open("w", newline="", encoding="utf-8", errors="backslashreplace") as out:
        writer = csv.writer(out)
        writer.writerow(columns)
        writer.writerows(zip(*cells, strict=True))


def _as_text(cell: object) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    text = str(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text
