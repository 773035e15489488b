"""One pass over the data for a model and, beside it, its reference."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from lrx.core.drop import Drop
from lrx.core.errors import LrxError
from lrx.core.tasks import Task
from lrx.core.tensors import Array, Feeds
from lrx.data.batch import Batch
from lrx.evaluate.drop import DropMeter
from lrx.evaluate.eval_model import EvalModel, require_finite
from lrx.evaluate.scores import Accuracy, Closeness, Tally
from lrx.evaluate.shapes import example_feeds, one_input_bytes
from lrx.graph.extraction import extract
from lrx.graph.model import Model
from lrx.graph.shape_inference import inferred
from lrx.graph.shared_prefix import shared_prefix_outputs
from lrx.runtime.context import Context
from lrx.runtime.devices import Device
from lrx.runtime.session import Session


@dataclass(frozen=True)
class Comparison:
    inputs: int
    accuracy: Accuracy
    closeness: Closeness
    reference: Accuracy
    loss: Drop | None  # against the labels, or without them against the reference's predictions
    unexplained: float | None  # the squared error of the main output, as a share of its variance over the inputs

    @property
    def drop(self) -> float | None:
        return self.loss.value if self.loss else None


@dataclass(frozen=True, eq=False)
class Reference:
    """The model to compare with."""

    eval_model: EvalModel
    batches: Iterable[Batch] | None = None  # the same data as the reference reads it, if that is another way
    class_order: Array | None = None  # for each class of the model, its place among the reference's


def compare(
    eval_model: EvalModel, reference: Reference | None, batches: Iterable[Batch], context: Context
) -> Comparison:
    ours = Tally(eval_model.task)
    theirs = Tally(eval_model.task)
    spread = _Spread()
    meter = None
    inputs = 0
    for batch, outputs, references in _run_both(eval_model, reference, batches, context.device):
        inputs += len(batch)
        _score(ours, outputs[0], batch)
        if not references:
            continue
        _score(theirs, references[0], batch)
        _compare(eval_model, ours, outputs, references)
        spread.add(outputs[0], references[0])
        if eval_model.task:
            meter = meter or DropMeter(eval_model.task, batch.labels is not None)
            meter.add(outputs[0], references[0], batch.labels)
        if batch.labels is None:
            eval_model.state_assumption()
    loss = meter.drop if meter else None
    return Comparison(inputs, ours.accuracy, ours.closeness, theirs.accuracy, loss, spread.unexplained)


def _run_both(
    eval_model: EvalModel, reference: Reference | None, batches: Iterable[Batch], device: Device
) -> Iterator[tuple[Batch, list[Array], list[Array]]]:
    """For each batch, the model's outputs and the reference's."""
    if reference is None:
        session = Session(eval_model.model, device, announce=True)
        yield from ((batch, list(session.run_rows(batch.inputs).values()), []) for batch in batches)
        return
    other = reference.eval_model.model
    models = _sharing(eval_model.model, other) if reference.batches is None else [eval_model.model, other]
    session, other_session = (Session(model, device, announce=True) for model in models)
    for batch, other_batch in _paired(eval_model.model, reference, batches):
        computed = other_session.run_rows(other_batch.inputs)
        outputs = list(session.run_rows(computed | batch.inputs).values())
        references = [computed[spec.name] for spec in other.outputs]
        if reference.class_order is not None:
            _require_named_labels(batch, other_batch, reference.class_order, eval_model.task)
            references[0] = references[0][:, reference.class_order]
            references[1] = _reordered(references[1], reference)
        yield batch, outputs, references


def _paired(model: Model, reference: Reference, batches: Iterable[Batch]) -> Iterator[tuple[Batch, Batch]]:
    if reference.batches is None:
        for batch in batches:
            feeds = {spec.name: batch.inputs[spec.name] for spec in model.inputs}
            yield batch, replace(batch, inputs=renamed_for(reference.eval_model.model, feeds))
        return
    for batch, other_batch in zip(batches, reference.batches, strict=False):
        if batch.names != other_batch.names:
            raise LrxError("--against: the two models cut the data into different batches. Add --batch-size 1.")
        yield batch, other_batch


def renamed_for(model: Model, feeds: Feeds) -> Feeds:
    """Another model's feeds as this one's. Inputs are matched by name if they can be, and otherwise in order."""
    names = [spec.name for spec in model.inputs]
    return feeds if set(names) == set(feeds) else dict(zip(names, feeds.values(), strict=True))


def _reordered(output: Array, reference: Reference) -> Array:
    assert reference.class_order is not None
    axis = reference.eval_model.output.class_axis
    fits = output.ndim > axis and output.shape[axis] == len(reference.class_order)
    return output.take(reference.class_order, axis) if fits else output


def _require_named_labels(batch: Batch, other: Batch, order: Array, task: Task | None) -> None:
    """Labels that are class names come out as the same class under both orders. Numbers do not."""
    if batch.labels is None or other.labels is None:
        return
    if task is Task.MULTILABEL:
        same = np.array_equal(batch.labels, other.labels[:, order])
    else:
        same = np.array_equal(np.where(batch.labels < 0, batch.labels, order[batch.labels]), other.labels)
    if not same:
        raise LrxError(
            "--against: the two models store their classes in different orders, so a label that is a number could "
            "mean either of two classes. Give class names as the labels, or check each model apart."
        )


def _sharing(model: Model, reference: Model) -> list[Model]:
    """Both, cut so that the reference hands over what they compute alike, where that is a little for each input."""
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


def _score(tally: Tally, output: Array, batch: Batch) -> None:
    require_finite(output, batch.names)
    if batch.labels is not None:
        tally.score(output, batch.labels)


def _compare(eval_model: EvalModel, tally: Tally, outputs: list[Array], references: list[Array]) -> None:
    for output, reference in zip(outputs, references, strict=False):
        if output.shape != reference.shape:
            shapes = f"{list(output.shape[1:])} and {list(reference.shape[1:])}"
            raise LrxError(f"--against: the two models give outputs of different shapes, {shapes}.")
    tally.compare(outputs[0], references[0])
    own = 0 if eval_model.task is None else 1  # the model's own outputs follow the head
    for output, reference in zip(outputs[own:], references[own:], strict=False):
        tally.differ(output, reference)


class _Spread:
    """The squared error beside the reference's variance. Relative to its size, a large mean would hide any error."""

    def __init__(self) -> None:
        self._origin: Array | None = None  # near the mean, so that the variance is no difference of large numbers
        self._sum: Array | float = 0.0
        self._squares = 0.0
        self._error = 0.0
        self._count = 0

    def add(self, output: Array, reference: Array) -> None:
        width = reference.shape[1] if reference.ndim == 2 else 1
        rows = reference.reshape(-1, width).astype(np.float64)
        if self._origin is None:
            self._origin = rows.mean(axis=0)
        if len(self._origin) == width:
            self._error += float(np.square(output.reshape(rows.shape) - rows).sum())
            self._sum = self._sum + (rows - self._origin).sum(axis=0)
            self._squares += float(np.square(rows - self._origin).sum())
            self._count += len(rows)

    @property
    def unexplained(self) -> float | None:
        variance = self._squares - float(np.square(self._sum).sum()) / max(self._count, 1)
        return self._error / variance if variance > 0 else None
