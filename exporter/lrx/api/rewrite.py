"""`lrx rewrite`: low-rank pairs, a lower precision, BatchNorm statistics as inputs, or raw input."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Unpack

from lrx.api.canonical_form import in_opset_from
from lrx.api.loading import LoadedModel, open_model, require_range
from lrx.api.raw_input import raw_input_steps
from lrx.api.rewrite_files import name_files, write_files
from lrx.api.rewrite_result import RewriteResult, layer_changes, total_macs
from lrx.calibration.data import Calibration, draw_calibration
from lrx.core.blas import one_blas_thread
from lrx.core.errors import LrxError
from lrx.core.files import PathLike
from lrx.data.options import DataKeywords, DataOptions
from lrx.evaluate.eval_model import refuse_bundle
from lrx.graph.layers import find_layers, find_norms, matching
from lrx.graph.model import Model
from lrx.graph.quantised import count_weights, is_quantised
from lrx.lowrank.costs import example_footprints
from lrx.lowrank.job import PairingJob, with_tokens_weighed
from lrx.passes import qdq_weights
from lrx.passes.norm_inputs import select_norms
from lrx.rewriting.device import require_suitable_device, rewriting_context
from lrx.rewriting.drop_limit import drop_limit
from lrx.rewriting.goal import one_goal
from lrx.rewriting.lower_precision import in_working_precision
from lrx.rewriting.options import Optimize, Precision, RewriteOptions, require_consistent
from lrx.rewriting.pipeline import search_for, sensitivity_for, stages_for
from lrx.rewriting.ranks import choose_ranks
from lrx.rewriting.search import Found, best_within
from lrx.rewriting.stages import Rewritten, run_stages
from lrx.rewriting.verify import Judge, Measurements, measure, require_intact
from lrx.runtime.context import Context


@one_blas_thread()
def rewrite(
    model: PathLike | None = None,
    output: PathLike | None = None,
    *,
    rank: int | None = None,
    ratio: float | None = None,
    params: float | None = None,
    macs: float | None = None,
    max_drop: float | None = None,
    precision: str | None = None,
    optimize: str = "size",
    load_ranks: PathLike | None = None,
    save_ranks: PathLike | None = None,
    layers: Sequence[str] = (),
    calib: object = None,
    data: object = None,
    force: bool = False,
    mcbn: bool = False,
    mcbn_layers: Sequence[str] = (),
    raw_input: bool = False,
    spectra: bool = False,
    seed: int = 0,
    device: str = "auto",
    batch_size: int | None = None,
    **data_options: Unpack[DataKeywords],
) -> RewriteResult:
    """Write a rewritten model to `output`, by default the model's name with the options in it.

    Give at most one way to choose the ranks. `rank` and `ratio` (of the output features) touch linear layers, unless
    the `layers` globs name others. `params` and `macs` are the fraction that remains. `max_drop` searches for the
    smallest model that loses no more, or with `optimize="speed"` the fastest. With `calib`, factors are fitted to
    data; without, they are the SVD's. `precision` is the lowest that a layer may get: "fp32", "fp16" or "int8".
    A model whose answers collapse on `data`, or on held-out inputs of `calib`, raises `QualityError` unless `force`.
    `raw_input` puts the preprocessing into the graph.
    """
    require_range("--seed", seed, 0)
    options = RewriteOptions(
        goal=one_goal(rank=rank, ratio=ratio, params=params, macs=macs, max_drop=max_drop, load_ranks=load_ranks),
        precision=Precision.named(precision) if precision else None,
        optimize=Optimize.named(optimize),
        layers=layers,
        force=force,
        mcbn=mcbn or bool(mcbn_layers),
        mcbn_layers=mcbn_layers,
        raw_input=raw_input,
    )
    require_consistent(options, calib=calib is not None, data=data is not None, save_ranks=bool(save_ranks))
    require_suitable_device(options, device)

    loaded = _load(model, DataOptions(**data_options), options)
    files = name_files(
        loaded, options, output, save_ranks, calib=calib, data=data, seed=seed, data_options=data_options
    )
    raw = raw_input_steps(loaded) if raw_input else None
    if raw:
        loaded = replace(loaded, model=raw.in_usable_opset(loaded.model))
    norms = select_norms(loaded.model, mcbn_layers) if options.mcbn else loaded.exposed or []
    runs = calib is not None or data is not None or macs is not None
    context = rewriting_context(loaded.model, options, device, batch_size, seed, runs=runs)

    judge = _calibrate(loaded, options, calib, data, context)
    limit = drop_limit(max_drop, judge) if judge and max_drop is not None else None
    working = in_working_precision(loaded.model, options.precision)
    job = _pairing_job(working, options, judge.calibration if judge else None, context)
    sensitivity = sensitivity_for(options, job, context)
    found = best_within(search_for(options, job, sensitivity, limit, context)) if limit else None
    if found:
        done = found.rewritten
    else:
        done = run_stages(stages_for(options), job, choose_ranks(options, job, sensitivity, context), context)
    measurements = _verify(done, judge, found, force=force)
    written, sampled = write_files(done, norms, raw, loaded, files)

    every = find_layers(working)
    footprints = example_footprints(working, every)
    return RewriteResult(
        model=loaded.path,
        output=files.model,
        precision=options.precision,
        max_drop=max_drop,
        optimize=options.optimize if found else None,
        layers=layer_changes(every, done, footprints, spectra),
        weights_before=count_weights(loaded.model),
        weights_after=done.weights or count_weights(done.model),
        macs_before=total_macs(every, footprints, {}),
        macs_after=total_macs(every, footprints, done.plan.pairs),
        bytes_before=loaded.model.nbytes,
        bytes_after=written.nbytes,
        speedup=measurements.speedup,
        mcbn_layers=tuple(norm.name for norm in sampled),
        mcbn_skipped=_unusable_norms(loaded.model, mcbn_layers) if options.mcbn else {},
        calibration_inputs=job.calibration.inputs if job.calibration else None,
        held_out=measurements.held_out,
        measured=measurements.on_data,
        confirmed_drop=found.verdict.drop if found else None,
        frontier=found.frontier if found else (),
        raw_input=str(written.inputs[0]) if raw else None,
        ranks=files.ranks,
        device=str(context.device) if runs else None,
    )


def _load(model: PathLike | None, data_options: DataOptions, options: RewriteOptions) -> LoadedModel:
    loaded = open_model(model, data_options, prefer_default=True)
    refuse_bundle(loaded.model)
    if options.precision and is_quantised(loaded.model):
        raise LrxError(
            f"{loaded.path}: is quantised already, and --precision {options.precision} cannot undo that rounding. "
            "Give the float model that it was made from."
        )
    if options.precision is not Precision.INT8:
        return loaded
    if loaded.exposed:
        raise LrxError(
            f"{loaded.path}: takes its BatchNorm statistics as inputs, which --precision int8 would fold away. "
            "Give the model from before `lrx rewrite --mcbn`."
        )
    return replace(loaded, model=in_opset_from(qdq_weights.OPSET, loaded.model, loaded.path))


def _calibrate(
    loaded: LoadedModel, options: RewriteOptions, calib: object, data: object, context: Context
) -> Judge | None:
    """The data to fit on and to measure on, if there is any."""
    if calib is None and data is None:
        return None
    dataset = None if data is None else loaded.data(data, loaded.eval_model())
    calibration = None
    if calib is not None:
        for_search = options.max_drop is not None and data is None
        calibration = draw_calibration(loaded.data(calib), loaded.model, context, for_search=for_search)
    in_float16 = options.precision is Precision.FP16
    return Judge(loaded.eval_model(), calibration, dataset, context, loaded.model.nbytes, in_float16)


def _pairing_job(
    model: Model, options: RewriteOptions, calibration: Calibration | None, context: Context
) -> PairingJob:
    every = find_layers(model)
    chosen = matching(every, options.layers, "--layers") if options.layers else every
    return with_tokens_weighed(PairingJob(model, chosen, calibration), context)


def _verify(done: Rewritten, judge: Judge | None, found: Found | None, *, force: bool) -> Measurements:
    if judge is None:
        return Measurements()
    if found:
        measurements = Measurements(judge.on_held_out(done.model), found.verdict.comparison, found.speedup)
    else:
        measurements = measure(done.model, judge)
    if not force:
        require_intact(measurements, judge.source.task, searched=found is not None)
    return measurements


def _unusable_norms(model: Model, globs: Sequence[str]) -> dict[str, str]:
    norms = matching(find_norms(model), globs, "--mcbn-layers") if globs else find_norms(model)
    return {norm.name: norm.skip_reason for norm in norms if norm.skip_reason}
