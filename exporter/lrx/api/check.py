"""`lrx check`: accuracy on data, and closeness to a reference model."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Unpack

import numpy as np

from lrx.api.loading import LoadedModel, open_model, require_range
from lrx.core.errors import LrxError
from lrx.core.files import PathLike
from lrx.core.preprocessing import Preprocessing
from lrx.core.progress import note
from lrx.core.tasks import Task
from lrx.core.tensors import Array
from lrx.data.batch import Batch, row_names
from lrx.data.labels.class_index import ClassIndex
from lrx.data.options import DataKeywords, DataOptions
from lrx.evaluate.compare import Comparison, Reference, compare
from lrx.evaluate.eval_model import EvalModel, best_batch_size, prepare, tracked_batches
from lrx.evaluate.scores import Accuracy, Closeness
from lrx.evaluate.shapes import example_feeds, example_shapes
from lrx.runtime.context import Context
from lrx.runtime.devices import Device, choose_device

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
    drop_interval: tuple[float, float] | None  # 95%
    drop_unit: str | None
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
    **reading: Unpack[DataKeywords],
) -> CheckResult:
    """Score `model` on `data`, and compare it with the reference `against`. Each reads the data as it stores.

    The check fails if more than `max_drop` points are lost, or if the data is too little to tell. The points are those
    of top-1, or of mIoU for segmentation and multilabel; without labels, the reference's predictions stand in for
    them. For regression they are the percentage by which RMSE rose. Without data, the outputs are compared on noise.
    """
    require_range("--max-drop", max_drop, 0)
    if max_drop is not None and (against is None or data is None):
        raise LrxError("--max-drop needs --against REFERENCE.onnx to drop from, and --data DATA to measure on.")
    if data is None and against is None:
        raise LrxError("There is nothing to check against. Add --data DATA, --against REFERENCE.onnx, or both.")
    loaded = open_model(model, DataOptions(**reading))
    other = None if against is None else _open_reference(against, loaded)
    eval_model = loaded.eval_model()
    target = choose_device(device)
    if data is None:
        assert other is not None
        found = _on_noise(loaded, other, target)
    else:
        found = _on_data(loaded, other, data, target, best_batch_size(loaded.model, target, batch_size))
    loss = found.loss
    if max_drop is not None and loss is None:
        eval_model.require_task()
        raise LrxError("--max-drop: a regression model's drop is measured on targets, and the data has none.")
    return CheckResult(
        **asdict(found.accuracy),
        **asdict(found.closeness),
        model=loaded.path,
        against=other.path if other else None,
        task=eval_model.task,
        inputs=found.inputs,
        device=str(target),
        reference=found.reference if other else None,
        drop=found.drop,
        drop_interval=(loss.low, loss.high) if loss else None,
        drop_unit=loss.unit if loss else None,
        max_drop=max_drop,
        passed=max_drop is None or (loss is not None and loss.within(max_drop)),
    )


def _open_reference(path: PathLike, loaded: LoadedModel) -> LoadedModel:
    """A reference that stores no preprocessing, as a file from another exporter does not, takes the model's."""
    other = open_model(path, loaded.options)
    if len(loaded.model.inputs) != len(other.model.inputs):
        raise LrxError(f"--against {other.path}: takes other inputs than {loaded.path}.")
    ours = loaded.preprocessing
    theirs = other.preprocessing
    if not theirs.named:
        theirs = replace(ours, target_mean=None, target_std=None).overridden_by(theirs)
    theirs = replace(theirs, classes=theirs.classes or ours.classes, target=theirs.target or ours.target)
    return replace(other, preprocessing=theirs)


def _on_noise(loaded: LoadedModel, other: LoadedModel, device: Device) -> Comparison:
    note("There is no --data, so the outputs are compared on noise. That says nothing of accuracy.")
    if loaded.preprocessing.named and _input_recipe(loaded.preprocessing) != _input_recipe(other.preprocessing):
        raise LrxError(
            f"--against {other.path}: stores another preprocessing (resize, normalisation or columns) than "
            f"{loaded.path}, which noise cannot test. Add --data DATA."
        )
    eval_model = loaded.eval_model()
    reference = Reference(_as_reference(other, eval_model), class_order=_class_order(loaded, other, eval_model.task))
    batch = Batch(example_feeds(loaded.model, _MADE_UP), None, row_names(range(loaded.model.fixed_batch or _MADE_UP)))
    return compare(eval_model, reference, [batch], Context(device))


def _on_data(
    loaded: LoadedModel, other: LoadedModel | None, data: object, device: Device, batch_size: int
) -> Comparison:
    eval_model = loaded.eval_model()
    dataset = loaded.data(data, eval_model)
    reference = None
    if other:
        theirs = _as_reference(other, eval_model)
        order = _class_order(loaded, other, eval_model.task)
        alike = order is None and _reads_alike(loaded, other)
        reference = Reference(theirs, None if alike else other.data(data, theirs).batches(batch_size), order)
    elif not dataset.labelled:
        eval_model.require_task()
        raise LrxError(f"{dataset.title}: has no labels. Give labelled data, or compare with --against.")
    context = Context(device, batch_size)
    return compare(eval_model, reference, tracked_batches(dataset, context, "Checking"), context)


def _as_reference(other: LoadedModel, eval_model: EvalModel) -> EvalModel:
    if eval_model.task is None:
        return replace(eval_model, model=other.model)
    return prepare(other.model, eval_model.task, other.preprocessing)


def _input_recipe(preprocessing: Preprocessing) -> Preprocessing:
    return replace(preprocessing, classes=None, target=None, target_mean=None, target_std=None)


def _reads_alike(loaded: LoadedModel, other: LoadedModel) -> bool:
    def sizes(each: LoadedModel) -> list[object]:
        return sorted(((spec.shape or ())[1:] for spec in each.model.inputs), key=str)

    examples = [sorted(example_shapes(each.model).values()) for each in (loaded, other)]
    same_examples = not all(examples) or examples[0] == examples[1]
    same_sizes = sizes(loaded) == sizes(other) or any(spec.shape is None for spec in other.model.inputs)
    return _input_recipe(loaded.preprocessing) == _input_recipe(other.preprocessing) and same_sizes and same_examples


def _class_order(loaded: LoadedModel, other: LoadedModel, task: Task | None) -> Array | None:
    """Where each of the model's classes is among the reference's, or None if the order is the same."""
    ours = loaded.preprocessing.classes
    theirs = other.preprocessing.classes
    if not ours or not theirs or ours == theirs or task in (None, Task.REGRESSION):
        return None
    index = ClassIndex(theirs)
    where = f"--against {other.path}"
    order = [theirs.index(name) if name in theirs else index.find(name, where) for name in ours if name in index]
    if sorted(order) != list(range(len(theirs))) or len(ours) != len(theirs):
        raise LrxError(
            f"{where}: stores other classes than {loaded.path}. If they are the same classes in the same order, "
            "name them for both with --classes FILE."
        )
    return None if order == sorted(order) else np.array(order)
