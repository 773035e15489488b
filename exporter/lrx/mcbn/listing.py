"""One CSV row for each sampled input."""

import csv
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from lrx.core.files import atomic
from lrx.core.tasks import Task
from lrx.core.tensors import Array
from lrx.mcbn.assess import Collected
from lrx.mcbn.calibration import uncertainties
from lrx.mcbn.sampling import per_input

_MOST_COLUMNS = 100  # for one array; a wider one, such as a depth map, is averaged


def write_listing(run: Collected, task: Task, classes: Sequence[str] | None, path: Path) -> None:
    columns: dict[str, Iterable[object]] = {"name": map(_text, run.names)}
    if task is Task.REGRESSION:
        for name in filter(run.arrays.__contains__, ("mean", "std", "model_std")):
            columns |= _spread(name, run.arrays[name])
    else:
        columns |= _predictions(run.arrays["probs"], task, classes)
        columns |= {name: per_input(run.arrays[name]) for name in uncertainties(task)}
    if run.labels is not None and task is not Task.SEGMENTATION:
        columns |= _spread("label", run.labels)
    if "accept" in run.arrays:
        columns["accept"] = run.arrays["accept"].astype(int)
    with atomic(path) as staged, staged.open("w", newline="", encoding="utf-8", errors="backslashreplace") as out:
        writer = csv.writer(out)
        writer.writerow(columns)
        writer.writerows(zip(*columns.values(), strict=True))


def _predictions(probs: Array, task: Task, classes: Sequence[str] | None) -> dict[str, Iterable[object]]:
    if task is Task.MULTILABEL:
        return _spread("probability", probs)
    columns: dict[str, Iterable[object]] = {}
    if task is not Task.SEGMENTATION:
        columns["prediction"] = probs.argmax(axis=1)
        if classes and len(classes) == probs.shape[1]:
            columns["class"] = (_text(classes[index]) for index in probs.argmax(axis=1))
    return columns | {"confidence": per_input(probs.max(axis=1))}


def _spread(name: str, values: Array) -> dict[str, Iterable[object]]:
    table = np.reshape(values, (len(values), -1))
    if table.shape[1] > _MOST_COLUMNS:
        return {name: per_input(table)}
    return {name if table.shape[1] == 1 else f"{name}_{index}": column for index, column in enumerate(table.T)}


def _text(value: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{value}" if value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r")) else value
