"""`lrx check`: accuracy on data, and closeness to a reference model."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Unpack

from lrx.api.opening import Opened, Reading, open_model, require_range
from lrx.core.errors import LrxError
from lrx.core.files import PathLike
from lrx.core.progress import note
from lrx.data.batch import Batch, row_names
from lrx.evaluate.compare import compare
from lrx.evaluate.scores import Accuracy, Closeness
from lrx.evaluate.shapes import example_feeds
from lrx.evaluate.subject import best_batch_size, prepare, watched
from lrx.runtime.devices import choose_device

_MADE_UP = 8  # inputs, when there is no data


@dataclass(frozen=True, kw_only=True)
class CheckResult(Closeness, Accuracy):
    model: Path
    against: Path | None
    task: str | None
    inputs: int
    device: str
    reference: Accuracy | None
    drop: float | None  # see `max_drop` in `check`
    max_drop: float | None
    passed: bool


def check(
    model: PathLike | None = None,
    data: object = None,
    *,
    against: PathLike | None = None,
    max_drop: float | None = None,
    device: str = "auto",
    batch_size: int | None = None,
    **reading: Unpack[Reading],
) -> CheckResult:
    """Score `model` on `data`, and compare it with the reference `against`.

    The check fails if more than `max_drop` points of top-1 are lost. Without labels the points are those of agreement,
    and for regression they are the percentage by which RMSE rose. Without data, only the outputs on noise are compared.
    """
    require_range("--max-drop", max_drop, 0)
    if max_drop is not None and (against is None or data is None):
        raise LrxError("--max-drop needs --against REFERENCE.onnx to drop from, and --data DATA to measure on.")
    if data is None and against is None:
        raise LrxError("There is nothing to check against. Add --data DATA, --against REFERENCE.onnx, or both.")
    opened = open_model(model, reading)
    other = None if against is None else open_model(against, reading)
    if other:
        _require_same_inputs(opened, other)
    subject, target = opened.subject(), choose_device(device)
    reference = prepare(other.model, subject.task, other.preprocessing) if other else None
    if data is None:
        note("There is no --data, so the outputs are compared on noise. That says nothing of accuracy.")
        feeds = example_feeds(opened.model, _MADE_UP)
        batch = Batch(feeds, None, row_names(range(opened.model.fixed_batch or _MADE_UP)))
        found = compare(subject, reference, [batch], target)
    else:
        dataset = opened.data(data, subject)
        if not (dataset.labelled or other):
            subject.require_task()
            raise LrxError(f"{dataset.title}: has no labels. Give labelled data, or compare with --against.")
        size = best_batch_size(opened.model, target, batch_size)
        found = compare(subject, reference, watched(dataset, size, "Checking"), target)
    if max_drop is not None and found.drop is None:
        subject.require_task()
        raise LrxError("--max-drop: a regression model's drop is measured on targets, and the data has none.")
    return CheckResult(
        **asdict(found.accuracy),
        **asdict(found.closeness),
        model=opened.path,
        against=other.path if other else None,
        task=subject.task,
        inputs=found.inputs,
        device=str(target),
        reference=found.reference if other else None,
        drop=found.drop,
        max_drop=max_drop,
        passed=max_drop is None or (found.drop or 0) <= max_drop + 1e-9,
    )


def _require_same_inputs(opened: Opened, other: Opened) -> None:
    if len(opened.model.inputs) != len(other.model.inputs):
        raise LrxError(f"--against {other.path}: takes other inputs than {opened.path}.")
    ours, theirs = opened.preprocessing, other.preprocessing
    if (
        ours.named
        and theirs.named
        and (ours.normalize, ours.mean, ours.std) != (theirs.normalize, theirs.mean, theirs.std)
    ):
        raise LrxError(f"--against {other.path}: stores another normalisation than {opened.path}. Check each apart.")
