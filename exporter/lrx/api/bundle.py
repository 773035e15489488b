"""`lrx bundle`: MCBN as one standard ONNX file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

from lrx.api.loading import require_range, write_model
from lrx.api.uncertainty import open_holdout, open_source, open_statistics
from lrx.core.errors import LrxError
from lrx.core.files import PathLike
from lrx.core.provenance import origin_of, require_same_origin
from lrx.data.options import DataKeywords
from lrx.evaluate.eval_model import context_for
from lrx.mcbn.bundling import build_bundle
from lrx.mcbn.draws import DEFAULT_PASSES, Method, choose_draws
from lrx.mcbn.rejection import parse_rejection
from lrx.mcbn.summary_choice import choose_holdout, choose_summary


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
    **data_options: Unpack[DataKeywords],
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

    # Load the model and its statistics.
    loaded = open_source(model, data_options)
    path = loaded.output(output or f"{loaded.path.stem}.bundle.onnx", stats, holdout)
    options = {"method": method, "passes": passes, "seed": seed, "reject_rate": reject_rate, "reject_by": reject_by}
    origin = origin_of("bundle", path, model=loaded.path, stats=stats, holdout=holdout, **options, **data_options)
    if not output:
        require_same_origin(path, origin)
    eval_model, statistics = open_statistics(loaded, stats)
    rejection = parse_rejection(eval_model.require_prediction().uncertainties, reject_rate, reject_by)
    eval_model.state_assumption()
    context = context_for(loaded.model, "cpu" if holdout is None else device, seed=seed)

    # Choose the draws, and the temperature, noise and threshold that go with them.
    schedule = choose_draws(statistics, Method.named(method), passes, context.seed)
    held = choose_holdout(eval_model, statistics, schedule, open_holdout(loaded, eval_model, holdout), context)
    summary = choose_summary(eval_model, schedule, held, rejection)

    # Build, verify and write.
    with context.progress.stage("Bundling"):
        result = build_bundle(eval_model, schedule, summary, loaded.path)
        write_model(result, path, loaded.model, origin)
    return BundleResult(
        model=loaded.path,
        output=path,
        task=eval_model.require_task(),
        method=schedule.method,
        passes=passes,
        inputs=tuple(map(str, result.inputs)),
        outputs=tuple(spec.name for spec in result.outputs),
        temperature=summary.temperature,
        threshold=summary.threshold,
        bytes=result.nbytes,
    )
