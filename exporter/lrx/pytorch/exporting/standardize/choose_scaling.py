"""--standardize: storing the scaling that the model was really trained with.

A table's means and standard deviations do not say which columns were scaled in training, or whether the target was.
But a model fits its own training table only when the scaling is right, so each possibility is tried.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.preprocessing import Preprocessing
from lrx.core.tasks import Task
from lrx.core.tensors import Array
from lrx.data.names import listed
from lrx.pytorch.exporting.standardize.column_search import ColumnScaling, Loss, clearly_lower, scaled_columns
from lrx.pytorch.exporting.standardize.losses import absolute_errors, class_losses, rescaled, statistics_gap
from lrx.pytorch.exporting.standardize.training_table import TableModel, TableSample, TrainingTable, sample_table

FEWEST_ROWS = 10
_NO_SKILL = 0.98  # a loss, where 1 is that of a model that has learnt nothing


@dataclass(frozen=True)
class _TargetScaling:
    mean: float
    std: float

    def undo(self, outputs: Array) -> Array:
        return outputs * self.std + self.mean


_UNSCALED = _TargetScaling(0.0, 1.0)


def choose_scaling(
    table: TrainingTable, stored: Preprocessing, task: Task | None, model: TableModel
) -> tuple[Preprocessing, tuple[str, ...]]:
    """`stored`, which has everything standardised, corrected by what the table shows, and remarks on that."""
    sample = sample_table(table.path, stored, task, model.outputs)
    if sample.targets is None and not table.target_given and (sample.classes is not None or model.outputs > 1):
        stored = replace(stored, target_mean=None, target_std=None)
    scalings = _target_scalings(stored, table)
    if table.columns_given and (table.target_given or stored.target_std is None):
        return stored, ()
    by_labels = label_losses(model, sample, scalings)
    losses = batchnorm_losses(model, sample) or by_labels
    if not losses or len(sample.raw) < FEWEST_ROWS:
        return stored, (_untested(table.path, stored, len(sample.raw)),)

    mean = np.broadcast_to(stored.mean or 0.0, sample.raw.shape[1:])
    std = np.broadcast_to(stored.std or 1.0, sample.raw.shape[1:])
    inputs = (sample.raw - mean) / std
    remarks = []
    with np.errstate(all="ignore"):  # a wrong scaling may overflow, which counts against it
        if not table.columns_given:
            finding = scaled_columns(sample.raw, inputs, losses)
            scaled = finding.scaled
            inputs = np.where(scaled, inputs, sample.raw)
            _require_fitting_columns(table.path, sample.raw, inputs, losses[-1], (by_labels or losses)[-1])
            _require_settled(table.path, stored, finding)
            stored = replace(stored, mean=_floats(np.where(scaled, mean, 0)), std=_floats(np.where(scaled, std, 1)))
            remarks.append(_columns_remark(table.path, stored, scaled))
        if sample.targets is not None and not table.target_given:
            scaling = _target_scaling(table.path, model.predict(inputs)[:, 0], sample.targets, scalings)
            stored = replace(stored, target_mean=scaling.mean, target_std=scaling.std)
            form = "in its own units" if scaling is _UNSCALED else "standardised"
            remarks.append(f"{table.path} shows that the model predicts the target {form}.")
    return stored, tuple(remarks)


def _target_scalings(stored: Preprocessing, table: TrainingTable) -> list[_TargetScaling]:
    standardised = _TargetScaling(stored.target_mean or 0.0, stored.target_std or 1.0)
    return [standardised] if table.target_given else [standardised, _UNSCALED]


def label_losses(model: TableModel, sample: TableSample, scalings: list[_TargetScaling]) -> list[Loss]:
    if (targets := sample.targets) is not None:

        def at_any_scale(inputs: Array) -> Array:
            return absolute_errors(rescaled(model.predict(inputs)[:, 0], targets), targets)

        def as_stored(inputs: Array) -> Array:
            outputs = model.predict(inputs)[:, 0]
            return min((absolute_errors(scaling.undo(outputs), targets) for scaling in scalings), key=np.mean)

        return [at_any_scale, as_stored]
    if (classes := sample.classes) is not None:
        return [lambda inputs: class_losses(model.predict(inputs), classes)]
    return []


def batchnorm_losses(model: TableModel, sample: TableSample) -> list[Loss]:
    """Running statistics remember the training inputs themselves, so they say more than labels do."""
    norm = model.first_batchnorm()
    if norm is None or not model.reaching(norm, sample.raw[:2]).size:
        return []
    mean = np.asarray(norm.running_mean)
    variance = np.asarray(norm.running_var)
    return [lambda inputs: statistics_gap(model.reaching(norm, inputs), mean, variance)]


def _require_fitting_columns(path: Path, raw: Array, inputs: Array, loss: Loss, skill: Loss) -> None:
    found = loss(inputs)
    spans = np.ptp(raw, axis=0)
    unit_range = (raw - raw.min(axis=0)) / np.where(spans > 0, spans, 1)
    rivals = [loss(unit_range), loss(2 * unit_range - 1)]
    if any(clearly_lower(rival, found) or rival.mean() < 0.9 * found.mean() for rival in rivals):
        raise _unknown_scaling(path, "fits it better when the columns are scaled by their range than when standardised")
    if not skill(inputs).mean() < _NO_SKILL:
        raise _unknown_scaling(path, "does not fit it, whether the columns and target are standardised or not")


def _require_settled(path: Path, stored: Preprocessing, finding: ColumnScaling) -> None:
    if finding.doubtful:
        names = listed([name for index, name in enumerate(stored.columns or ()) if index in finding.doubtful])
        raise _unknown_scaling(
            path,
            f"may take some columns unscaled, and the table does not show clearly how it takes {names}",
        )


def _target_scaling(path: Path, outputs: Array, targets: Array, scalings: list[_TargetScaling]) -> _TargetScaling:
    """The better of `scalings`, if no other line or a logarithm explains the outputs much better."""

    def squared_error(predicted: Array) -> float:
        return float(np.mean((predicted - targets) ** 2) / targets.var())

    best = min(scalings, key=lambda scaling: squared_error(scaling.undo(outputs)))
    if not squared_error(best.undo(outputs)) < 1.5 * squared_error(rescaled(outputs, targets)) + 0.05:
        raise _unknown_scaling(path, "predicts the target neither standardised nor in its own units")
    if targets.min() >= 0:
        offset = float(targets.min() == 0)
        logarithms = np.log(targets + offset)
        from_logarithms = np.exp(outputs * logarithms.std() + logarithms.mean()) - offset
        errors = absolute_errors(best.undo(outputs), targets)
        if clearly_lower(1.25 * absolute_errors(from_logarithms, targets), errors):
            raise LrxError(
                f"--standardize {path}: the model predicts the logarithm of the target, which lrx cannot undo. "
                "Put the logarithms in the table's target column."
            )
    return best


def _unknown_scaling(path: Path, finding: str) -> LrxError:
    return LrxError(
        f"--standardize {path}: the model {finding}. Check that this is its training table, with the columns in the "
        "model's order. Otherwise add the scaling yourself: --mean and --std (or --normalize none), and for a "
        "regression target --target-mean and --target-std."
    )


def _columns_remark(path: Path, stored: Preprocessing, scaled: Array) -> str:
    unscaled = [name for name, is_scaled in zip(stored.columns or (), scaled, strict=True) if not is_scaled]
    if not unscaled or not scaled.any():
        return f"{path} shows that the model takes {'no' if unscaled else 'every'} column standardised."
    names = listed(unscaled)
    return f"{path} shows that the model takes {len(unscaled)} column(s) unscaled ({names}), and the rest standardised."


def _untested(path: Path, stored: Preprocessing, rows: int) -> str:
    if rows < FEWEST_ROWS:
        return f"Assumed that the model takes {path} standardised: {rows} rows are too few to test that."
    way_out = "--target" if stored.target is None else "--task and, for named classes, --classes"
    return f"Assumed that the model takes every column of {path} standardised. With {way_out}, lrx tests that."


def _floats(values: Array) -> tuple[float, ...]:
    return tuple(values.tolist())
