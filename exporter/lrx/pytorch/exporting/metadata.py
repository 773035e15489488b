"""What the exported file says about its data."""

import json

from lrx.core.errors import LrxError
from lrx.core.features import features_named
from lrx.core.preprocessing import METADATA_KEY, TOKENIZER_KEY, Preprocessing
from lrx.core.tasks import TASK_KEY, Task
from lrx.core.tensors import SHAPES_KEY
from lrx.pytorch.exporting.inputs.shape_plan import ShapePlan
from lrx.pytorch.exporting.tracing.exporters import ExportJob


def metadata(job: ExportJob, named: Preprocessing, task: Task | None) -> dict[str, str]:
    shapes = {name: list(tensor.shape[1:]) for name, tensor in zip(job.inputs, job.plan.traced.values(), strict=True)}
    if (bounds := job.source.preprocessing.bounds) and job.plan.free:  # it was traced on small images, to save time
        shapes = {name: [*shape[:-2], bounds[0], min(bounds[0] * 4 // 3, bounds[1])] for name, shape in shapes.items()}
    entries = {METADATA_KEY: _own_preprocessing(job).overridden_by(named).to_json(), SHAPES_KEY: json.dumps(shapes)}
    if tokenizer := job.source.preprocessing.tokenizer:
        entries[TOKENIZER_KEY] = tokenizer
    task = task or job.source.task
    return entries | ({TASK_KEY: task.value} if task else {})


def _own_preprocessing(job: ExportJob) -> Preprocessing:
    """The model's own preprocessing. Exported at another size than its own, it still crops the same fraction."""
    own = job.source.preprocessing
    published = job.source.input_shape
    sides = next(iter(job.plan.traced.values())).shape[2:]
    if published is None or len(sides) != 2:
        return own
    return own.for_image_size(sides, published[1:])


def require_matching_sizes(named: Preprocessing, plan: ShapePlan) -> None:
    """Refuse preprocessing that does not fit the model's sizes now, since every later command would."""
    reference = plan.references[0]
    row = next(iter(reference.inputs.values())).shape[1:]
    answer = next(iter(reference.outputs.values())).shape[1:]
    outputs = {*answer[:1], *answer[-1:]} or {1}
    if "pred_boxes" in reference.outputs:  # a detector's last logit may stand for no object
        outputs.add(answer[-1] - 1)
    if named.classes and len(named.classes) not in outputs | ({2} if outputs == {1} else set()):
        raise LrxError(f"--classes: names {len(named.classes)} classes, but the model's output is {list(answer)}.")
    if named.columns and len(named.columns) != row.numel():
        raise LrxError(
            f"The table has {len(named.columns)} feature columns, but the model takes {row.numel()}. "
            "Check --columns, --target and --standardize."
        )
    columns = features_named(named.columns or (), named.categories).columns
    if unused := [name for name in named.categories or () if name not in columns]:
        raise LrxError(f"--categories {unused[0]}: is none of the model's features. Name those with --columns.")
    side = sorted(row)[1] if len(row) == 3 and not plan.free else 0  # wherever the channels come
    if named.resize is not None and named.resize < side:
        raise LrxError(f"--resize {named.resize}: is smaller than the model's images. Give {side} or more.")
    for flag, values in (("--mean", named.mean), ("--std", named.std)):
        if values and len(values) not in (1, *row[:1], *row[-1:], row.numel()):
            raise LrxError(
                f"{flag}: has {len(values)} values, but the model's input is {list(row)}. "
                "Give one value for each channel."
            )
