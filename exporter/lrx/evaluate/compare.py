"""Scoring a model on data, and comparing it with its reference, in one pass."""

from collections.abc import Iterable
from dataclasses import dataclass

from lrx.core.drop import Drop
from lrx.core.errors import LrxError
from lrx.core.progress import note
from lrx.core.tasks import Task
from lrx.core.tensors import Array
from lrx.data.batch import Batch, row_names
from lrx.evaluate.drop import DropMeter
from lrx.evaluate.eval_model import EvalModel, require_finite
from lrx.evaluate.output_errors import OutputError, OutputMeter, UnexplainedVariance
from lrx.evaluate.reference import Reference, same_input_steps
from lrx.evaluate.scores import Accuracy, Closeness, Tally
from lrx.evaluate.shapes import example_feeds
from lrx.evaluate.side_by_side import Outputs, run_side_by_side
from lrx.runtime.context import Context

_NOISE_INPUTS = 8


@dataclass(frozen=True)
class Comparison:
    inputs: int
    accuracy: Accuracy
    closeness: Closeness
    reference: Accuracy
    loss: Drop | None  # against the labels, or without them against the reference's predictions
    unexplained: float | None  # the squared error of the judged output, as a share of its variance over the inputs
    outputs: tuple[OutputError, ...] = ()  # if there are several, or the task looks at each

    @property
    def drop(self) -> float | None:
        return self.loss.value if self.loss else None


def compare(
    eval_model: EvalModel, reference: Reference | None, batches: Iterable[Batch], context: Context
) -> Comparison:
    ours = Tally(eval_model.task)
    theirs = Tally(eval_model.task)
    variance = UnexplainedVariance()
    any_output = eval_model.definition.drops_in_any_output
    names = eval_model.own_outputs if reference and (any_output or len(eval_model.own_outputs) > 1) else []
    output_meters = {name: OutputMeter(eval_model, name) for name in names}
    meter = None
    inputs = 0
    for batch, outputs, references in run_side_by_side(eval_model, reference, batches, context):
        inputs += len(batch)
        _score(ours, outputs.head, batch)
        if references is None:
            continue
        _score(theirs, references.head, batch)
        _compare(ours, outputs, references)
        variance.add(*(_values(eval_model, each.head) for each in (outputs, references)))
        for name, expected in zip(output_meters, references.own.values(), strict=False):
            output_meters[name].add(outputs.own[name], expected, len(batch))
        if eval_model.task and not any_output:
            meter = meter or DropMeter(eval_model.task, batch.labels is not None)
            meter.add(outputs.head, references.head, batch.labels)
        if batch.labels is None:
            eval_model.state_assumption()
    drops = [drop for each in (meter, *output_meters.values()) if each and (drop := each.drop)]
    loss = max(drops, key=lambda drop: drop.value, default=None)
    errors = tuple(each.error for each in output_meters.values())
    if eval_model.task is Task.DETECTION:
        errors = errors if errors and errors[0].max_error is not None else ()
        if reference and loss is None:
            note(f"No boxes were compared, because {eval_model.definition.no_drop_reason}.")
    return Comparison(inputs, ours.accuracy, ours.closeness, theirs.accuracy, loss, variance.share, errors)


def compare_on_noise(
    eval_model: EvalModel, reference: Reference, paths: tuple[object, object], context: Context
) -> Comparison:
    """Compare on made-up inputs. `paths` names the two models for messages, the reference last."""
    note("There is no --data, so the outputs are compared on noise. That says nothing of accuracy.")
    ours = eval_model.preprocessing
    if ours.named and not same_input_steps(ours, reference.eval_model.preprocessing):
        raise LrxError(
            f"--against {paths[1]}: stores another preprocessing (resize, normalisation or columns) than "
            f"{paths[0]}, which noise cannot test. Add --data DATA."
        )
    rows = eval_model.model.fixed_batch or _NOISE_INPUTS
    batch = Batch(example_feeds(eval_model.model, rows), None, row_names(range(rows)))
    return compare(eval_model, reference, [batch], context)


def _values(eval_model: EvalModel, head: Array) -> Array:
    """The head's result as rows that are alike from batch to batch, which the positions of texts are not."""
    if eval_model.task is Task.DETECTION:  # boxes are matched, and their order means nothing
        return head[:0].ravel()
    if eval_model.task is Task.TOKENS:
        return head[head.any(axis=2)]
    return head.ravel() if eval_model.head in eval_model.per_token else head


def _score(tally: Tally, output: Array, batch: Batch) -> None:
    require_finite(output, batch.names)
    if batch.labels is not None:
        tally.score(output, batch.labels)


def _compare(tally: Tally, outputs: Outputs, references: Outputs) -> None:
    own = list(zip(outputs.own.values(), references.own.values(), strict=False))  # their names may differ
    for output, reference in [(outputs.head, references.head), *own]:
        if output.shape != reference.shape:
            shapes = f"{list(output.shape[1:])} and {list(reference.shape[1:])}"
            raise LrxError(f"--against: the two models give outputs of different shapes, {shapes}.")
    tally.compare(outputs.head, references.head)
    for output, reference in own:
        tally.differ(output, reference)
