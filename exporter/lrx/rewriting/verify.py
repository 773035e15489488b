"""Measuring a rewritten model against its source, on inputs that it was not fitted on."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import chain, islice

from lrx.calibration.data import Calibration, rows_not_in
from lrx.core.errors import QualityError
from lrx.core.progress import note
from lrx.core.tasks import Task
from lrx.data.batch import Batch, regrouped, regrouped_by_length
from lrx.data.dataset import Dataset
from lrx.evaluate.compare import Comparison, compare
from lrx.evaluate.eval_model import EvalModel, tracked_batches
from lrx.evaluate.output_errors import OutputError
from lrx.evaluate.reference import Reference
from lrx.evaluate.scores import Accuracy
from lrx.graph.model import Model
from lrx.passes.float_types import to_float32
from lrx.rewriting.speedup import Speedup, measure_speedup
from lrx.runtime.context import Context
from lrx.tasks import definition_of
from lrx.tasks.base import MOST_UNEXPLAINED

_HARMLESS = 0.01  # relative error


@dataclass(frozen=True, eq=False)
class Judge:
    source: EvalModel
    calibration: Calibration | None
    data: Dataset | None
    context: Context
    source_bytes: int
    in_float16: bool = False  # whether the models to be judged were lowered to it

    def scored(self, model: Model) -> EvalModel:
        """ONNX Runtime's CPU provider computes float16 nodes in float32, which would hide a GPU's errors."""
        emulated = self.in_float16 and not self.context.device.accelerated
        return self.source.edited(to_float32(model, keep_rounding=True) if emulated else model)

    def on_held_out(self, model: Model) -> Comparison | None:
        return self._compare(model, self.calibration.held_out) if self.calibration else None

    def on_data(self, model: Model) -> Comparison | None:
        if self.data is None:
            return None
        batches = tracked_batches(self.data, self.context, "Checking")
        if self.calibration:
            batches = regrouped_by_length(rows_not_in(self.calibration.digests, batches), self.context.batch_size)
        if (first := next(batches, None)) is None:
            note("Every input of --data was fitted on, so only the held-out calibration inputs were measured.")
            return None
        return self._compare(model, chain([first], batches))

    def on_half(self, model: Model, half: int) -> Comparison:
        return self._compare(model, self.half(half))

    def half(self, half: int) -> Iterator[Batch]:
        """One of every two `distinct_rows`, by the toss of a seeded coin, so that sorted data splits evenly too."""
        rows = self.distinct_rows()
        rng = self.context.rng()
        couples = iter(lambda: list(islice(rows, 2)), [])
        chosen = (couple[(rng.integers(2) + half) % 2] for couple in couples if len(couple) == 2)
        return regrouped_by_length(chosen, self.context.batch_size)

    def distinct_rows(self) -> Iterator[Batch]:
        """The rows of the data without repeats and without those that were fitted on, or else the held-out ones."""
        if self.data is None:
            return regrouped(self.calibration.held_out if self.calibration else [], 1)
        fitted = self.calibration.digests if self.calibration else frozenset()
        return rows_not_in(fitted, tracked_batches(self.data, self.context, "Checking"), distinct=True)

    def speedup(self, model: Model) -> Speedup:
        rows = self.calibration.held_out if self.calibration else self.distinct_rows()
        batch = next(regrouped(rows, self.context.batch_size))
        if batch.padding:  # the first texts are the shortest
            batches = [batch] if self.calibration is None else self.calibration.held_out
            batch = batches[len(batches) // 2]
        return measure_speedup(self.source.edited(model).model, self.source.model, batch.inputs, self.context)

    def _compare(self, model: Model, batches: Iterable[Batch]) -> Comparison:
        return compare(self.scored(model), Reference(self.source), batches, self.context)


@dataclass(frozen=True)
class Measurements:
    held_out: Comparison | None = None
    on_data: Comparison | None = None
    speedup: Speedup | None = None


def measure(model: Model, judge: Judge) -> Measurements:
    speedup = judge.speedup(model) if judge.calibration else None
    return Measurements(judge.on_held_out(model), judge.on_data(model), speedup)


def require_intact(measurements: Measurements, task: Task | None, *, searched: bool = False) -> None:
    """Refuse a model whose answers have collapsed. If it was `searched` for, its first output met a stricter limit."""
    found = measurements.on_data or measurements.held_out
    inputs = "inputs of --data" if measurements.on_data else "held-out calibration inputs"
    if found and task is Task.DETECTION and found.loss is None:
        raise QualityError(
            f"The rewritten model cannot be verified: on {found.inputs:,} {inputs}, "
            f"{definition_of(task).no_drop_reason}, or pass --force. Nothing was written."
        )
    if found and (damage := _damage(found, task, searched)):
        raise QualityError(
            f"The rewritten model is wrecked: on {found.inputs:,} {inputs}, {damage}. Nothing was written. "
            "Keep a higher rank or a larger share, calibrate on more inputs with --calib, or pass --force to write it."
        )


def _damage(found: Comparison, task: Task | None, searched: bool) -> str | None:
    labelled = found.accuracy != Accuracy()
    damage = definition_of(task).damage(found.loss, labelled, asdict(found.closeness), found.unexplained)
    if damage and not searched:
        return damage
    return next(filter(None, map(_output_damage, found.outputs[1:])), None)


def _output_damage(error: OutputError) -> str | None:
    """An output that hardly varies has no variance to speak of, so its error must also be large in itself."""
    if error.unexplained is None or error.unexplained <= MOST_UNEXPLAINED or (error.relative_error or 0) < _HARMLESS:
        return None
    return f"its output {error.name} disagrees with its source by {error.unexplained:.0%} of its variance"
