"""`lrx bundle`: MCBN as one standard ONNX file."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lrx.api.opening import Reading, open_model, require_range, write_model
from lrx.core.errors import LrxError
from lrx.core.files import PathLike
from lrx.core.progress import stage
from lrx.core.tasks import Task
from lrx.evaluate.shapes import example_feeds
from lrx.graph.model import Model
from lrx.graph.parts import extract
from lrx.mcbn.draws import Method, Schedule, schedule
from lrx.mcbn.engine import Engine
from lrx.mcbn.holdout import summary_for
from lrx.mcbn.layout import freed, layout_of
from lrx.mcbn.sampling import Summariser
from lrx.mcbn.statistics import read_statistics
from lrx.passes.bundle import METADATA_KEY, bundled
from lrx.passes.summary import Summary
from lrx.runtime.devices import CPU
from lrx.runtime.session import Session


@dataclass(frozen=True)
class BundleResult:
    model: Path
    output: Path
    task: str
    method: str
    passes: int
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    threshold: float | None
    bytes: int


def bundle(
    model: PathLike | None = None,
    output: PathLike | None = None,
    *,
    stats: PathLike,
    passes: int = 32,
    method: str = "shared",
    reject_rate: float | None = None,
    reject_by: str | None = None,
    task: str | None = None,
    seed: int = 0,
) -> BundleResult:
    """Write a model that gives what `sample` gives with the same options, and needs nothing of lrx."""
    require_range("--seed", seed, 0)
    if Method.named(method) is Method.INDEPENDENT:
        raise LrxError(
            "--method independent: a bundle's draws are fixed, so that an answer never depends on how a server "
            "batches requests. Use shared, sbn or fast."
        )
    opened = open_model(model, Reading(task=task))
    path = opened.output(output or f"{opened.path.stem}.bundle.onnx", stats)
    statistics, subject = read_statistics(stats, opened.model, opened.exposed), opened.subject()
    plan = schedule(statistics, Method.named(method), passes, seed)
    summary = summary_for(subject, plan, statistics.holdout, reject_rate, reject_by)
    with stage("Bundling"):
        source = freed(extract(subject.model, [subject.model.outputs[0].name]))
        if source is None:
            raise LrxError(f"{opened.path}: has its batch size built into its graph. Export it with a free batch size.")
        norms = plan.bank.norms
        result = bundled(source, norms, plan.bank.feeds(), layout_of(source, norms), summary)
        settings = {"version": 1, "method": plan.method, "passes": passes, "seed": seed, "task": summary.task}
        result = result.with_metadata({METADATA_KEY: json.dumps(settings)})
        _verify(result, source, plan, summary)
        write_model(result, path, opened.model)
    inputs, outputs = tuple(map(str, result.inputs)), tuple(spec.name for spec in result.outputs)
    threshold = summary.reject[1] if summary.reject else None
    return BundleResult(opened.path, path, summary.task, plan.method, passes, inputs, outputs, threshold, result.nbytes)


def _verify(result: Model, source: Model, plan: Schedule, summary: Summary) -> None:
    """Stacking draws is sound only if the model treats its rows apart, which only a run can show."""
    feeds, engine = example_feeds(source, 2), Engine(source, plan.bank, CPU, 2)
    expected = Summariser(summary)(engine.run(engine.start(feeds), plan.table(0, 2)))
    name = "mean" if summary.task is Task.REGRESSION else "probs"
    found, tolerance = Session(result).run(feeds)[name], 2e-2 * float(np.abs(expected[name]).max())
    if not np.allclose(found, expected[name], rtol=0, atol=tolerance, equal_nan=True):
        raise LrxError(
            "The model mixes the rows of a batch, so its draws cannot be stacked in a bundle. Use `lrx sample`."
        )
