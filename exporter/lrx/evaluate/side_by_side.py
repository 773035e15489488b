"""Running a model and its reference on the same batches."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from lrx.core.errors import LrxError
from lrx.core.tasks import Task
from lrx.core.tensors import Array, Feeds
from lrx.data.batch import Batch, in_cpu_pieces, in_step, regrouped
from lrx.evaluate.detectors import of_matched_boxes
from lrx.evaluate.eval_model import EvalModel
from lrx.evaluate.reference import Reference, renamed_for
from lrx.evaluate.runner import Runner
from lrx.evaluate.shapes import example_feeds, one_input_bytes
from lrx.graph.extraction import extract
from lrx.graph.model import Model
from lrx.graph.shape_inference import inferred
from lrx.graph.shared_prefix import shared_prefix_outputs
from lrx.runtime.context import Context


@dataclass(frozen=True, eq=False)
class Outputs:
    """What a model computes for one batch."""

    head: Array  # the judged output, in the form that its task is scored in
    own: Feeds  # the outputs that the model's file declares, in order


def run_side_by_side(
    eval_model: EvalModel, reference: Reference | None, batches: Iterable[Batch], context: Context
) -> Iterator[tuple[Batch, Outputs, Outputs | None]]:
    """Each batch, with the model's outputs and the reference's. The reference's classes are in the model's order."""
    judged = [eval_model, reference.eval_model] if reference else [eval_model]
    if any(each.lists_boxes for each in judged):
        batches = regrouped(batches, 1)
    if not any(each.model.fixed_batch for each in judged) and not context.device.accelerated:
        batches = (piece for batch in batches for piece in in_cpu_pieces(batch))
    if reference is None:
        session = Runner(eval_model.model, context.device, eval_model.pixel_scaling)
        for batch in batches:
            yield batch, _outputs(eval_model, session.run_rows(batch.inputs), batch), None
        return
    models = [eval_model.model, reference.eval_model.model]
    if reference.batches is None:
        models = _without_repeated_work(*models)
    session, reference_session = (Runner(model, context.device, eval_model.pixel_scaling) for model in models)
    for batch, reference_batch in _paired(eval_model.model, reference, batches):
        computed = reference_session.run_rows(reference_batch.inputs)
        ours = _outputs(eval_model, session.run_rows(computed | batch.inputs), batch)
        theirs = _outputs(reference.eval_model, computed, reference_batch)
        if reference.class_order is not None:
            _require_named_labels(eval_model, batch, reference_batch, reference.class_order)
            theirs = _reordered(theirs, reference.eval_model, reference.class_order)
        if eval_model.task is Task.DETECTION:
            ours, theirs = _comparable_boxes(eval_model, reference.eval_model, ours, theirs)
        yield batch, ours, theirs


def _outputs(eval_model: EvalModel, computed: Feeds, batch: Batch) -> Outputs:
    def output(name: str) -> Array:
        return eval_model.without_padding(name, computed[name], batch.inputs)

    return Outputs(output(eval_model.head), {name: output(name) for name in eval_model.own_outputs})


def _comparable_boxes(model: EvalModel, reference: EvalModel, ours: Outputs, theirs: Outputs) -> tuple[Outputs, ...]:
    """Two detectors' own outputs are compared only where their rows stand for the same boxes."""
    if model.lists_boxes and reference.lists_boxes:
        own = of_matched_boxes(ours.own, theirs.own, ours.head, theirs.head)
        return Outputs(ours.head, own[0]), Outputs(theirs.head, own[1])
    if [x.shape for x in ours.own.values()] == [x.shape for x in theirs.own.values()]:
        return ours, theirs
    return Outputs(ours.head, {}), Outputs(theirs.head, {})


def _paired(model: Model, reference: Reference, batches: Iterable[Batch]) -> Iterator[tuple[Batch, Batch]]:
    if reference.batches is None:
        for batch in batches:
            feeds = {spec.name: batch.inputs[spec.name] for spec in model.inputs}
            yield batch, replace(batch, inputs=renamed_for(reference.eval_model.model, feeds))
        return
    for batch, reference_batch in in_step(batches, reference.batches):
        if batch.names != reference_batch.names:
            raise LrxError("--against: the two models read different inputs from the data. Check each model apart.")
        yield batch, reference_batch


def _reordered(outputs: Outputs, eval_model: EvalModel, order: Array) -> Outputs:
    spec = eval_model.output
    judged = outputs.own[spec.name]
    if judged.ndim > spec.class_axis and judged.shape[spec.class_axis] == len(order):
        judged = judged.take(order, spec.class_axis)
    head = outputs.head.take(order, eval_model.definition.head_class_axis)
    return Outputs(head, outputs.own | {spec.name: judged})


def _require_named_labels(eval_model: EvalModel, batch: Batch, other: Batch, order: Array) -> None:
    """A label that is a class name means the same class under both orders, but a number does not."""
    if batch.labels is None or other.labels is None:
        return
    if not eval_model.definition.same_labels(batch.labels, other.labels, order):
        raise LrxError(
            "--against: the two models store their classes in different orders, so a label that is a number could "
            "mean either of two classes. Give class names as the labels, or check each model apart."
        )


def _without_repeated_work(model: Model, reference: Model) -> list[Model]:
    """Cut both models so that the layers they share run only in the reference, which passes their results on.

    They are left whole if those results are larger than the inputs, or do not have the batch first.
    """
    names = shared_prefix_outputs(model, reference)
    own = [spec.name for spec in model.outputs]
    if not names or model.fixed_batch or set(names) & set(own):
        return [model, reference]
    two, three = (inferred(model, example_feeds(model, rows)) for rows in (2, 3))
    known = [name for name in names if name in two and name in three]
    given = {name: two[name] for name in known if (two[name].shape[:1], three[name].shape[:1]) == ((2,), (3,))}
    if len(given) < len(names) or sum(values[0].nbytes for values in given.values()) > one_input_bytes(model):
        return [model, reference]
    return [extract(model, own, given), extract(reference, [*(spec.name for spec in reference.outputs), *names])]
