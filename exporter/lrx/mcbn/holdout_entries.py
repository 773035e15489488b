"""The entries that --holdout adds to a statistics file. docs/formats.md describes them."""

import json
from collections.abc import Collection
from dataclasses import asdict, fields

import numpy as np

from lrx.core.tasks import Task
from lrx.core.tensors import Feeds
from lrx.graph.model import Model
from lrx.mcbn.chunk import Chunk
from lrx.mcbn.holdout_results import NOVELTY_SCORES, DrawSettings, HoldoutFit, HoldoutResults, LegacyQuantiles
from lrx.mcbn.templates import Int8Plan
from lrx.passes.novelty import NoveltyTables, Probe
from lrx.passes.qdq_activations import Range
from lrx.tasks import definition_of
from lrx.tasks.prediction import Baseline, Fitted, PredictionTask

Entries = dict[str, object]  # None stands for an entry that is left out

_PARAMETERS = ("temperature", "noise", "spread")
_STORED = ("outputs", "labels", "unsampled", "distances")
_TABLES = [field.name for field in fields(NoveltyTables) if field.name != "probes"]
_PRECISIONS = ("own", "int8")


def holdout_entries(held: HoldoutResults) -> Entries:
    fits = list(held.fits.values())
    columns = {name: [getattr(fit.fitted, name) for fit in fits] for name in _PARAMETERS}
    columns |= {name: [fit.scores[name] for fit in fits] for name in fits[0].scores}
    columns["nonconformity"] = [fit.nonconformity for fit in fits]
    columns["settings"] = [[str(x.method), str(x.passes), str(x.seed), _PRECISIONS[x.int8]] for x in held.fits]
    return {
        "holdout_task": str(held.task),
        "temperature": held.baseline.temperature,
        "constant_std": held.baseline.constant_std,
        "calibration_distances": held.distances,
        **{f"calibration_{name}": values for name, values in columns.items() if values[0] is not None},
        **{f"holdout_{name}": getattr(held.stored, name) for name in _STORED if held.stored},
    }


def read_holdout(arrays: Feeds, draws: int) -> HoldoutResults:
    task = Task(str(arrays["holdout_task"]))
    baseline = Baseline(arrays.get("temperature"), arrays.get("constant_std"))
    if int(arrays["format_version"]) < 3:
        values = {name: arrays[f"holdout_quantiles_{name}"] for name in _uncertainties(task)}
        fitted = Fitted(noise=arrays.get("noise"), spread=arrays.get("spread"))
        return HoldoutResults(task, {}, baseline, quantiles=LegacyQuantiles(arrays["holdout_passes"], values, fitted))
    distances = arrays["calibration_distances"] if "novelty_probes" in arrays else None
    scores = _uncertainties(task) + (() if distances is None else NOVELTY_SCORES)
    fits = {
        DrawSettings(method, int(passes), int(seed), precision == "int8"): _fit(arrays, scores, row)
        for row, (method, passes, seed, precision) in enumerate(arrays["calibration_settings"].tolist())
    }
    outputs, labels, unsampled, own_distances = (arrays.get(f"holdout_{name}") for name in _STORED)
    if not fits or (outputs is not None and outputs.shape[1] != draws):
        raise ValueError("its held-out results do not fit its draws")
    stored = None if outputs is None else Chunk(0, outputs, labels, unsampled, own_distances)
    return HoldoutResults(task, fits, baseline, distances, stored)


def novelty_entries(tables: NoveltyTables) -> Entries:
    probes = json.dumps([asdict(probe) for probe in tables.probes])
    return {"novelty_probes": probes} | {f"novelty_{name}": getattr(tables, name) for name in _TABLES}


def read_novelty(arrays: Feeds, model: Model) -> NoveltyTables:
    probes = [Probe(**probe) for probe in json.loads(str(arrays["novelty_probes"]))]
    _require_tensors(model, [name for probe in probes for name in (probe.tensor, probe.mask) if name])
    tables = {name: arrays[f"novelty_{name}"] for name in _TABLES}
    if not all(np.isfinite(table).all() for table in tables.values()):
        raise ValueError("its novelty tables hold NaN or infinity")
    return NoveltyTables(probes, **tables)


def int8_entries(plan: Int8Plan) -> Entries:
    record = asdict(plan)
    means = record.pop("input_means")
    return {"int8": json.dumps(record)} | {f"int8_means_{place}": means[name] for place, name in enumerate(plan.layers)}


def read_int8(arrays: Feeds, model: Model) -> Int8Plan:
    record = json.loads(str(arrays["int8"]))
    ranges = {name: Range(**each) for name, each in record["ranges"].items()}
    _require_tensors(model, [*record["layers"], *ranges])
    means = {name: arrays[f"int8_means_{place}"] for place, name in enumerate(record["layers"])}
    return Int8Plan(tuple(record["layers"]), ranges, record["fusable"], means, record["skip_reason"])


def _require_tensors(model: Model, names: Collection[str]) -> None:
    """The fingerprint ignores names, so a model that was exported again may pass it and still lack these."""
    known = {name for node in model.proto.graph.node for name in (*node.input, *node.output)}
    if missing := [name for name in names if name not in known]:
        raise ValueError(f"it refers to the tensor {missing[0]}, which the model does not have")


def _fit(arrays: Feeds, scores: tuple[str, ...], row: int) -> HoldoutFit:
    stored = [name for name in (*_PARAMETERS, "nonconformity") if f"calibration_{name}" in arrays]
    values = {name: np.asarray(arrays[f"calibration_{name}"][row]) for name in (*stored, *scores)}
    fitted = Fitted(*map(values.get, _PARAMETERS))
    return HoldoutFit(fitted, {name: values[name] for name in scores}, values.get("nonconformity"))


def _uncertainties(task: Task) -> tuple[str, ...]:
    definition = definition_of(task)
    if not isinstance(definition, PredictionTask):
        raise ValueError(f"the task {task} has no uncertainty")
    return definition.uncertainties
