"""`lrx check`: accuracy on data, and closeness to a reference model."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Unpack

from lrx.api.loading import LoadedModel, open_model, require_range
from lrx.api.raw_input import pixel_scaling_of
from lrx.api.run_precision import for_check, in_float16
from lrx.core.errors import LrxError
from lrx.core.files import PathLike
from lrx.data.options import DataKeywords, DataOptions
from lrx.evaluate.compare import Comparison, compare, compare_on_noise
from lrx.evaluate.eval_model import EvalModel, context_for, tracked_batches
from lrx.evaluate.output_errors import OutputError
from lrx.evaluate.reference import Reference, can_share_batches, inherited_preprocessing, prepare_reference
from lrx.evaluate.scores import Accuracy, Closeness
from lrx.precision.choices import lowest_precision
from lrx.runtime.context import Context


@dataclass(frozen=True, kw_only=True)
class CheckResult(Closeness, Accuracy):
    model: Path
    against: Path | None
    task: str | None
    classes: tuple[str, ...] | None  # the names that go with `class_iou`
    inputs: int
    device: str
    precision: str  # the lowest in which the model computed
    reference: Accuracy | None
    outputs: tuple[OutputError, ...]  # against the reference, if there are several or the task looks at each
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
    precision: str | None = None,
    device: str = "auto",
    batch_size: int | None = None,
    **data_options: Unpack[DataKeywords],
) -> CheckResult:
    """Score `model` on `data`, and compare it with the reference `against`. Each uses its own stored preprocessing.

    The check fails if more than `max_drop` points are lost, or if the data is too little to tell. The points are those
    of top-1, or of mIoU for segmentation and multilabel; without labels, the reference's predictions stand in for
    them. For regression they are the percentage by which RMSE rose. For embeddings they are hundredths of cosine, and
    for raw outputs percent of relative error. For detection they are the percentage of confident boxes that were lost
    or added. Without data, the outputs are compared on noise. On a GPU, `precision="fp16"` runs the model, but not its
    reference, in that.
    """
    require_range("--max-drop", max_drop, 0)
    if max_drop is not None and (against is None or data is None):
        raise LrxError("--max-drop needs --against REFERENCE.onnx to drop from, and --data DATA to measure on.")
    if data is None and against is None:
        raise LrxError("There is nothing to check against. Add --data DATA, --against REFERENCE.onnx, or both.")
    loaded = open_model(model, DataOptions(**data_options), allow_raw_input=True)
    other = None if against is None else _open_reference(against, loaded)
    eval_model = loaded.eval_model()
    context = context_for(loaded.model, device, None if data is None else batch_size)
    if for_check(precision, loaded.model, context):
        if data is None:
            raise LrxError("--precision fp16 needs --data DATA, which shows where it is safe.")
        eval_model = loaded.eval_model(in_float16(loaded, loaded.data(data), context))
    if data is None:
        assert other is not None
        if bool(loaded.raw) != bool(other.raw):
            raise LrxError("--against: only one model takes raw input, which noise cannot test. Add --data DATA.")
        found = compare_on_noise(eval_model, _as_reference(loaded, other), (loaded.path, other.path), context)
    else:
        found = _compare_on_data(loaded, eval_model, other, data, context)
    loss = found.loss
    if max_drop is not None and loss is None:
        eval_model.require_labels_for_drop(labelled=False)
        raise LrxError(f"--max-drop: {eval_model.definition.no_drop_reason}.")
    return CheckResult(
        **asdict(found.accuracy),
        **asdict(found.closeness),
        model=loaded.path,
        against=other.path if other else None,
        task=eval_model.task,
        classes=loaded.preprocessing.classes if found.accuracy.class_iou else None,
        inputs=found.inputs,
        device=str(context.device.suited_to(eval_model.model)),
        precision=lowest_precision(eval_model.model),
        reference=found.reference if other else None,
        outputs=found.outputs,
        drop=found.drop,
        drop_interval=(loss.low, loss.high) if loss else None,
        drop_unit=loss.unit if loss else None,
        max_drop=max_drop,
        passed=max_drop is None or (loss is not None and loss.within(max_drop)),
    )


def _open_reference(path: PathLike, loaded: LoadedModel) -> LoadedModel:
    other = open_model(path, loaded.options, allow_raw_input=True)
    if len(loaded.model.inputs) != len(other.model.inputs):
        raise LrxError(f"--against {other.path}: takes other inputs than {loaded.path}.")
    ours = loaded.raw.preprocessing if loaded.raw else loaded.preprocessing
    return replace(other, preprocessing=inherited_preprocessing(ours, other.preprocessing))


def _as_reference(loaded: LoadedModel, other: LoadedModel) -> Reference:
    return prepare_reference(loaded.eval_model(), other.model, other.preprocessing, (loaded.path, other.path))


def _compare_on_data(
    loaded: LoadedModel, eval_model: EvalModel, other: LoadedModel | None, data: object, context: Context
) -> Comparison:
    reference = _as_reference(loaded, other) if other else None
    shared = not (other and reference) or (loaded.raw == other.raw and can_share_batches(eval_model, reference))
    same_type = not other or other.model.inputs[0].dtype == loaded.model.inputs[0].dtype
    dataset = loaded.data(data, eval_model, keep_pixels=shared and same_type)
    if dataset.picture and dataset.picture.keeps_pixels:
        eval_model = replace(eval_model, pixel_scaling=pixel_scaling_of(dataset.picture))
    if other and reference:
        if not shared:
            reference = replace(reference, batches=other.data(data, reference.eval_model).batches(context.batch_size))
    elif not eval_model.takes_labels:
        raise LrxError(f"The task {eval_model.task} has no accuracy to measure. Compare two models with --against.")
    elif not dataset.labelled:
        eval_model.require_task()
        eval_model.state_assumption()
        raise LrxError(f"{dataset.title}: has no labels. Give labelled data, or compare with --against.")
    in_order = reference is not None and reference.batches is not None
    return compare(eval_model, reference, tracked_batches(dataset, context, "Checking", in_order=in_order), context)
