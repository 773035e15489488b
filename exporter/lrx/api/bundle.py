"""`lrx bundle`: MCBN as one standard ONNX file."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np

from lrx.api.loading import require_range, write_model
from lrx.api.uncertainty import open_source, plan_sampling
from lrx.core.errors import LrxError
from lrx.core.files import PathLike
from lrx.core.progress import stage
from lrx.core.provenance import origin_of, require_same_origin
from lrx.core.tasks import Task
from lrx.data.options import DataKeywords
from lrx.evaluate.eval_model import best_batch_size
from lrx.evaluate.shapes import example_feeds
from lrx.graph.extraction import extract
from lrx.graph.model import Model
from lrx.mcbn.batch_layout import layout_of, try_free_batch
from lrx.mcbn.draws import DEFAULT_PASSES, Method, Schedule
from lrx.mcbn.engine import Engine
from lrx.mcbn.sampling import Summariser
from lrx.mcbn.summaries import rejection, summary_for
from lrx.passes.bundle import METADATA_KEY, bundled
from lrx.passes.summary import Summary
from lrx.runtime.devices import CPU, choose_device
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
    temperature: float | None
    threshold: float | None
    bytes: int


def bundle(
    model: PathLike | None = None,
    output: PathLike | None = None,
    *,
    stats: PathLike,
    passes: int = DEFAULT_PASSES,
    method: str = "shared",
    reject_rate: float | None = None,
    reject_by: str | None = None,
    holdout: object = None,
    seed: int = 0,
    device: str = "auto",
    **reading: Unpack[DataKeywords],
) -> BundleResult:
    """Write a model that gives what `sample` gives with the same options, and needs nothing of lrx.

    On `holdout`, which runs on `device`, the temperature, noise and threshold are fitted for these very passes.
    """
    require_range("--seed", seed, 0)
    if Method.named(method) is Method.INDEPENDENT:
        raise LrxError(
            "--method independent: a bundle's draws are fixed, so that an answer never depends on how a server "
            "batches requests. Use shared, sbn or fast."
        )
    loaded = open_source(model, reading)
    path = loaded.output(output or f"{loaded.path.stem}.bundle.onnx", stats, holdout)
    options = {"method": method, "passes": passes, "seed": seed, "reject_rate": reject_rate, "reject_by": reject_by}
    origin = origin_of("bundle", path, model=loaded.path, stats=stats, holdout=holdout, **options, **reading)
    if not output:
        require_same_origin(path, origin)
    sampling = plan_sampling(loaded, stats, method, passes, seed)
    eval_model = sampling.eval_model
    plan = sampling.plan
    reject = rejection(eval_model.require_task(), reject_rate, reject_by)
    target = CPU if holdout is None else choose_device(device)
    held = sampling.fitted(holdout, target, best_batch_size(loaded.model, target))
    summary = summary_for(eval_model, plan, held, reject)
    with stage("Bundling"):
        source = try_free_batch(extract(eval_model.model, [eval_model.model.outputs[0].name]))
        if source is None:
            raise LrxError(f"{loaded.path}: has its batch size built into its graph. Export it with a free batch size.")
        norms = plan.bank.norms
        result = bundled(source, norms, plan.bank.feeds(), layout_of(source, norms), summary)
        settings = {"version": 1, "method": plan.method, "passes": passes, "seed": seed, "task": summary.task}
        result = result.with_metadata({METADATA_KEY: json.dumps(settings)})
        _verify(result, source, plan, summary)
        write_model(result, path, loaded.model, origin)
    return BundleResult(
        model=loaded.path,
        output=path,
        task=summary.task,
        method=plan.method,
        passes=passes,
        inputs=tuple(map(str, result.inputs)),
        outputs=tuple(spec.name for spec in result.outputs),
        temperature=None if summary.temperature is None else float(summary.temperature),
        threshold=summary.reject[1] if summary.reject else None,
        bytes=result.nbytes,
    )


def _verify(result: Model, source: Model, plan: Schedule, summary: Summary) -> None:
    """The bundle stacks its draws along the batch axis, and must still give what they give one by one."""
    feeds, engine = example_feeds(source, 2), Engine(source, plan.bank, CPU, 2)
    expected = Summariser(summary)(engine.run(engine.start(feeds), plan.table(0, 2)))
    name = "mean" if summary.task is Task.REGRESSION else "probs"
    found, tolerance = Session(result).run(feeds)[name], 2e-2 * float(np.abs(expected[name]).max())
    if not np.allclose(found, expected[name], rtol=0, atol=tolerance, equal_nan=True):
        raise LrxError(
            "The model mixes the rows of a batch once its draws are stacked, so it cannot be bundled. Use `lrx sample`."
        )
