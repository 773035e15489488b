"""`lrx bundle`: a model and its uncertainty as one standard ONNX file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from lrx.api.loading import require_range, write_model
from lrx.api.raw_input import raw_input_steps
from lrx.api.run_precision import requested, sampled_in_float16
from lrx.api.uncertainty import Promises, calibrate, choose_schedule, open_holdout, open_source, open_statistics
from lrx.core.errors import LrxError
from lrx.core.files import PathLike
from lrx.core.provenance import origin_of, require_same_origin
from lrx.data.options import DataKeywords
from lrx.evaluate.eval_model import context_for
from lrx.mcbn.bundling import build_bundle
from lrx.mcbn.draws import DEFAULT_PASSES, Method
from lrx.precision.choices import Precision, lowest_precision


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
    precision: str  # the lowest in which the passes compute
    reject_by: str | None
    coverage: float | None
    raw_input: bool


def bundle(
    model: PathLike | None = None,
    output: PathLike | None = None,
    *,
    stats: PathLike,
    passes: int = DEFAULT_PASSES,
    method: str = "shared",
    precision: str | None = None,
    reject_rate: float | None = None,
    reject_by: str | None = None,
    coverage: float | None = None,
    holdout: object = None,
    raw_input: bool = False,
    seed: int = 0,
    device: str = "auto",
    **data_options: Unpack[DataKeywords],
) -> BundleResult:
    """Write a model that gives what `sample` gives with the same options, and needs nothing of lrx.

    On `holdout`, which runs on `device`, the temperature, noise and thresholds are fitted for these very passes.
    `raw_input` puts the preprocessing into the graph.
    """
    require_range("--seed", seed, 0)
    if Method.named(method) is Method.INDEPENDENT:
        raise LrxError(
            "--method independent: a bundle's draws are fixed, so that an answer never depends on how a server "
            "batches requests. Use shared, sbn, fast or plain."
        )

    # Load the model and its statistics.
    loaded = open_source(model, data_options)
    path = loaded.output(output or f"{loaded.path.stem}{'.raw' if raw_input else ''}.bundle.onnx", stats, holdout)
    options = {"method": method, "passes": passes, "seed": seed, "reject_rate": reject_rate, "reject_by": reject_by}
    options |= {"precision": precision, "coverage": coverage, "raw_input": raw_input}
    origin = origin_of("bundle", path, model=loaded.path, stats=stats, holdout=holdout, **options, **data_options)
    if not output:
        require_same_origin(path, origin)
    eval_model, statistics = open_statistics(loaded, stats)
    raw = raw_input_steps(loaded) if raw_input else None
    eval_model.require_prediction()
    eval_model.state_assumption()
    context = context_for(loaded.model, "cpu" if holdout is None else device, seed=seed)

    # Choose the draws, and the temperature, noise and thresholds that go with them.
    lower = requested(precision, loaded.model)
    schedule = choose_schedule(statistics, method, passes, lower, seed)
    held_data = open_holdout(loaded, eval_model, holdout)
    promises = Promises(reject_rate, reject_by, coverage)
    summary, _ = calibrate(eval_model, statistics, schedule, held_data, promises, context)

    # Build, verify and write.
    if lower is Precision.FP16:
        eval_model, schedule = sampled_in_float16(loaded, eval_model, schedule, held_data, context)
    with context.progress.stage("Bundling"):
        result = build_bundle(eval_model, schedule, statistics.novelty, summary, loaded.path)
        result = raw.added_to(result) if raw else result
        write_model(result, path, loaded.model, origin)
    return BundleResult(
        model=loaded.path,
        output=path,
        task=eval_model.require_task(),
        method=schedule.method,
        passes=schedule.passes,
        inputs=tuple(map(str, result.inputs)),
        outputs=tuple(spec.name for spec in result.outputs),
        temperature=summary.temperature,
        threshold=summary.threshold,
        bytes=result.nbytes,
        precision=schedule.lowered_to or lowest_precision(eval_model.model),
        reject_by=summary.reject_by,
        coverage=coverage,
        raw_input=raw_input,
    )
