"""The statistics file: an .npz without pickles. docs/formats.md describes its keys."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lrx.core import provenance
from lrx.core.errors import LrxError
from lrx.core.files import PathLike, atomic
from lrx.core.tasks import Task
from lrx.core.tensors import Feeds
from lrx.data.readers.numpy_files import read_npz
from lrx.graph.layers import Norm, find_norms
from lrx.graph.model import Model
from lrx.mcbn.bank import Bank
from lrx.mcbn.fast_draws import Influence
from lrx.mcbn.holdout_results import DrawSettings, HoldoutFit, HoldoutResults, LegacyQuantiles
from lrx.passes.fingerprint import fingerprint
from lrx.tasks import definition_of
from lrx.tasks.prediction import Baseline, Fitted, PredictionTask

FORMAT_VERSION = 3
_PARAMETERS = ("temperature", "noise", "spread")


@dataclass(frozen=True, eq=False)
class Statistics:
    bank: Bank
    influence: Influence
    batch_size: int
    centred: bool
    task: Task | None = None  # the one that `record` was given
    holdout: HoldoutResults | None = None


def write_statistics(statistics: Statistics, model: Model, path: Path, origin: str | None = None) -> None:
    arrays = statistics.bank.feeds()
    header: dict[str, object] = {
        "names": list(arrays),
        "format_version": FORMAT_VERSION,
        "fingerprint": fingerprint(model),
        provenance.ARRAY_KEY: origin,
        "batch_size": statistics.batch_size,
        "influence_loads": statistics.influence.loads,
        "influence_axes": statistics.influence.axes,
        "centred": statistics.centred,
        "task": statistics.task and str(statistics.task),
    }
    header |= _holdout_entries(statistics.holdout) if statistics.holdout else {}
    write_arrays(arrays | {key: np.asarray(value) for key, value in header.items() if value is not None}, path)


def _holdout_entries(held: HoldoutResults) -> dict[str, object]:
    fits = held.fits.values()
    columns = {name: [getattr(fit.fitted, name) for fit in fits] for name in _PARAMETERS}
    columns |= {name: [fit.scores[name] for fit in fits] for name in _uncertainties(held.task)}
    columns["settings"] = [[str(value) for value in settings] for settings in held.fits]
    return {
        "holdout_task": str(held.task),
        "holdout_outputs": held.outputs,
        "holdout_labels": held.labels,
        "temperature": held.baseline.temperature,
        "constant_std": held.baseline.constant_std,
        **{f"calibration_{name}": values for name, values in columns.items() if values[0] is not None},
    }


def write_arrays(arrays: Feeds, path: Path) -> None:
    with atomic(path) as staged, staged.open("wb") as out:
        np.savez(out, allow_pickle=False, **arrays)


def read_statistics(path: PathLike, model: Model, exposed: list[Norm] | None) -> Statistics:
    """The statistics of the plain `model`. If it came from an MCBN model, they must cover its `exposed` norms."""
    arrays = read_npz(path)
    try:
        if int(arrays["format_version"]) > FORMAT_VERSION:
            raise LrxError(f"{path}: has format version {arrays['format_version']}, which needs a newer lrx.")
        if str(arrays["fingerprint"]) != fingerprint(model):
            raise LrxError(
                f"{path}: was recorded from another model: the weights differ, as they do after compression. "
                "Run `lrx record` on this one."
            )
        bank = _bank(path, arrays, model, exposed)
        return Statistics(
            bank,
            _influence(arrays, len(bank)),
            int(arrays["batch_size"]),
            bool(arrays["centred"]),
            Task(str(arrays["task"])) if "task" in arrays else None,
            _holdout(arrays, len(bank)) if "holdout_task" in arrays else None,
        )
    except (LookupError, ValueError, TypeError) as error:
        raise LrxError(
            f"{path}: is not a statistics file, or is damaged ({error}). `lrx record` writes one."
        ) from error


def _bank(path: PathLike, arrays: Feeds, model: Model, exposed: list[Norm] | None) -> Bank:
    names = set(arrays["names"].tolist())
    norms = exposed or [norm for norm in find_norms(model) if norm.keys[0] in names]
    if names != {key for norm in norms for key in norm.keys}:
        raise LrxError(
            f"{path}: covers other BatchNorm layers ({len(names) // 2}) than this model samples ({len(norms)}). "
            "Run `lrx record` on this model."
        )
    bank = Bank.from_feeds(norms, arrays)
    shapes = {(arrays[key].ndim, arrays[key].shape[-1] - norm.channels) for norm in norms for key in norm.keys}
    if shapes != {(2, 0)} or not (np.isfinite(bank.mean + bank.var).all() and (bank.var >= 0).all()):
        raise ValueError("its draws are not valid means and variances")
    return bank


def _influence(arrays: Feeds, draws: int) -> Influence:
    if int(arrays["format_version"]) < 3:
        return Influence.from_gram(arrays["influence"].reshape(draws, draws))
    loads = arrays["influence_loads"]
    return Influence(loads, arrays["influence_axes"].reshape(len(loads), draws))


def _holdout(arrays: Feeds, draws: int) -> HoldoutResults:
    task = Task(str(arrays["holdout_task"]))
    baseline = Baseline(arrays.get("temperature"), arrays.get("constant_std"))
    if int(arrays["format_version"]) < 3:
        values = {name: arrays[f"holdout_quantiles_{name}"] for name in _uncertainties(task)}
        fitted = Fitted(noise=arrays.get("noise"), spread=arrays.get("spread"))
        return HoldoutResults(task, {}, baseline, quantiles=LegacyQuantiles(arrays["holdout_passes"], values, fitted))
    fits = {
        DrawSettings(method, int(passes), int(seed)): _fit(arrays, task, row)
        for row, (method, passes, seed) in enumerate(arrays["calibration_settings"].tolist())
    }
    outputs = arrays.get("holdout_outputs")
    if not fits or (outputs is not None and outputs.shape[1] != draws):
        raise ValueError("its held-out results do not fit its draws")
    return HoldoutResults(task, fits, baseline, outputs, arrays.get("holdout_labels"))


def _fit(arrays: Feeds, task: Task, row: int) -> HoldoutFit:
    stored = [name for name in _PARAMETERS if f"calibration_{name}" in arrays]
    parameters = {name: np.asarray(arrays[f"calibration_{name}"][row]) for name in stored}
    scores = {name: arrays[f"calibration_{name}"][row] for name in _uncertainties(task)}
    return HoldoutFit(Fitted(**parameters), scores)


def _uncertainties(task: Task) -> tuple[str, ...]:
    definition = definition_of(task)
    if not isinstance(definition, PredictionTask):
        raise ValueError(f"the task {task} has no uncertainty")
    return definition.uncertainties
