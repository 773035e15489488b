"""Measuring a rewritten model against its source, on inputs that it was not fitted on."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass
from itertools import chain, islice

from lrx.calibration.data import Calibration, rows_not_in
from lrx.core.errors import QualityError
from lrx.core.progress import note
from lrx.core.tasks import Task
from lrx.data.batch import Batch, regrouped
from lrx.data.dataset import Dataset
from lrx.evaluate.compare import Comparison, compare
from lrx.evaluate.eval_model import EvalModel, tracked_batches
from lrx.evaluate.reference import Reference
from lrx.evaluate.scores import Accuracy
from lrx.graph.model import Model
from lrx.runtime.context import Context
from lrx.tasks import definition_of


@dataclass(frozen=True, eq=False)
class Judge:
    source: EvalModel
    calibration: Calibration | None
    data: Dataset | None
    context: Context

    def on_held_out(self, model: Model) -> Comparison | None:
        return self._compare(model, self.calibration.held_out) if self.calibration else None

    def on_data(self, model: Model) -> Comparison | None:
        if self.data is None:
            return None
        batches = tracked_batches(self.data, self.context, "Checking")
        if self.calibration:
            batches = regrouped(rows_not_in(self.calibration.digests, batches), self.context.batch_size)
        if (first := next(batches, None)) is None:
            note("Every input of --data was fitted on, so only the held-out calibration inputs were measured.")
            return None
        return self._compare(model, chain([first], batches))

    def on_half(self, model: Model, half: int) -> Comparison:
        """On one row of every two, by the toss of a seeded coin, so that sorted data splits evenly too."""
        rows = self.distinct_rows()
        rng = self.context.rng()
        couples = iter(lambda: list(islice(rows, 2)), [])
        chosen = (couple[(rng.integers(2) + half) % 2] for couple in couples if len(couple) == 2)
        return self._compare(model, regrouped(chosen, self.context.batch_size))

    def distinct_rows(self) -> Iterator[Batch]:
        """The rows of the data, without repeats and without those that were fitted on."""
        assert self.data is not None
        fitted = self.calibration.digests if self.calibration else frozenset()
        return rows_not_in(fitted, tracked_batches(self.data, self.context, "Checking"), distinct=True)

    def _compare(self, model: Model, batches: Iterable[Batch]) -> Comparison:
        return compare(self.source.edited(model), Reference(self.source), batches, self.context)


def require_intact(found: Comparison | None, task: Task | None, inputs: str) -> None:
    """Refuse a model whose answers have collapsed. `inputs` says what it was measured on."""
    if found and (damage := _damage(found, task)):
        raise QualityError(
            f"The rewritten model is wrecked: on {found.inputs:,} {inputs}, {damage}. Nothing was written. "
            "Keep a higher rank or a larger share, calibrate on more inputs with --calib, or pass --force to write it."
        )


def _damage(found: Comparison, task: Task | None) -> str | None:
    labelled = found.accuracy != Accuracy()
    return definition_of(task).damage(found.loss, labelled, asdict(found.closeness), found.unexplained)
