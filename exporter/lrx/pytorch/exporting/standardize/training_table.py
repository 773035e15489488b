"""A sample of the table that a model was trained on, and the model as a function of its rows."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import nn

from lrx.core.errors import LrxError
from lrx.core.preprocessing import Preprocessing
from lrx.core.tasks import Task
from lrx.core.tensors import Array, TensorSpec
from lrx.data.batch import Batch
from lrx.data.labels.encoder import Labels
from lrx.data.sources import open_data
from lrx.pytorch.exporting.inputs.shape_plan import ShapePlan
from lrx.pytorch.flat_model import FlatModel

_SAMPLED_ROWS = 1000
_SETTLED_AFTER = 50  # training steps, by which running statistics have forgotten their initial values


@dataclass(frozen=True)
class TrainingTable:
    """The file of --standardize, and which scalings the user gave instead of taking the table's."""

    path: Path
    columns_given: bool
    target_given: bool
    order_given: bool  # of the columns
    ordered: tuple[str, ...]  # the columns whose categories the user listed


@dataclass(frozen=True)
class TableSample:
    raw: Array  # [N, columns], unscaled, in the model's order
    targets: Array | None = None  # [N], for a regression model
    classes: Array | None = None  # [N], for a classifier


def sample_table(path: Path, stored: Preprocessing, task: Task | None, outputs: int) -> TableSample:
    """Random rows, with their labels if those vary and are what a model with this many `outputs` could predict."""
    numeric = stored.target_std is not None
    if stored.target is not None and (task in (Task.CLASSIFICATION, Task.BINARY) or task is None):
        kind = task or (Task.BINARY if outputs == 1 else Task.CLASSIFICATION)
        with suppress(LrxError):  # values, or class names whose order nobody gave
            raw, classes = _read(path, stored, Labels(kind, outputs))
            return TableSample(raw, classes=classes if classes is not None and np.ptp(classes) else None)
    if numeric and task in (None, Task.REGRESSION):
        raw, targets = _read(path, stored, Labels(Task.REGRESSION, 1))
        assert targets is not None
        misnumbered_classes = task is None and outputs > 1 and len(np.unique(targets)) <= outputs
        return TableSample(raw, targets if np.ptp(targets) and not misnumbered_classes else None)
    return TableSample(_read(path, stored, None)[0])


def _read(path: Path, stored: Preprocessing, labels: Labels | None) -> tuple[Array, Array | None]:
    spec = TensorSpec("input", np.dtype(np.float64), (None, len(stored.columns or ())))
    unscaled = Preprocessing(
        normalize="none",
        columns=stored.columns,
        target=stored.target,
        classes=stored.classes,
        categories=stored.categories,
    )
    table = open_data(path, [spec], unscaled, labels=labels)
    rows: Batch = next(table.shuffled(_SAMPLED_ROWS, _SAMPLED_ROWS, np.random.default_rng(0)))
    return rows.inputs[spec.name], None if rows.labels is None else rows.labels.ravel()


class TableModel:
    """A model with one input, run on [N, columns] whatever its own shape and batch size."""

    def __init__(self, model: FlatModel, plan: ShapePlan) -> None:
        if len(plan.traced) > 1 or not next(iter(plan.traced.values())).is_floating_point():
            raise LrxError("--standardize: is for a model with one input of floats. Leave it out, and give --columns.")
        self._model = model
        self._example = next(iter(plan.traced.values()))
        self._fixed_batch = plan.fixed_batch
        self.width = self._example.shape[1:].numel()
        self.outputs = next(iter(plan.references[0].outputs.values())).shape[1:].numel()

    def predict(self, rows: Array) -> Array:
        """The first output, as [N, outputs]."""
        size = self._fixed_batch or len(rows)
        padded = np.resize(rows, (-(-len(rows) // size) * size, *self._example.shape[1:]))
        batches = torch.from_numpy(padded).to(self._example.dtype).split(size)
        answers = [next(iter(self._model.run({"input": batch}).values())).reshape(size, -1) for batch in batches]
        return torch.cat(answers)[: len(rows)].double().numpy()

    def first_batchnorm(self) -> nn.BatchNorm1d | None:
        """The first BatchNorm, if its statistics are those of the training data."""
        norm = next((layer for layer in self._model.modules() if isinstance(layer, nn.BatchNorm1d)), None)
        steps = None if norm is None else norm.num_batches_tracked
        return norm if steps is not None and steps >= _SETTLED_AFTER else None

    def reaching(self, layer: nn.Module, rows: Array) -> Array:
        """What `layer` is given when it is first called, as [values, channels]. Empty if it never is."""
        calls: list[torch.Tensor] = []
        batches: list[torch.Tensor] = []

        def end_batch(*_: object) -> None:
            batches.extend(call.movedim(1, -1).flatten(0, -2) for call in calls[:1])
            calls.clear()

        with (
            layer.register_forward_pre_hook(lambda _, inputs: calls.append(inputs[0].clone())),
            self._model.model.register_forward_hook(end_batch),
        ):
            self.predict(rows)
        return torch.cat(batches).double().numpy() if batches else np.empty((0, 0))
