"""Putting the stages together for the options that were given."""

from dataclasses import replace
from functools import partial

from lrx.lowrank.job import PairingJob
from lrx.lowrank.plan import skip_reasons
from lrx.lowrank.sensitivity import Sensitivity, measure_sensitivity
from lrx.precision.int8 import TOLERANCE
from lrx.rewriting.drop_limit import DropLimit
from lrx.rewriting.lower_precision import LowerPrecision
from lrx.rewriting.options import Optimize, Precision, RewriteOptions
from lrx.rewriting.ranks import budget_for
from lrx.rewriting.search import Search
from lrx.rewriting.stages import Stage, fit_pairs, run_stages
from lrx.runtime.context import Context

_CAREFUL_TOLERANCES = (TOLERANCE / 8, 0.0)  # the last leaves only the weights in int8


def stages_for(options: RewriteOptions) -> list[Stage]:
    stages: list[Stage] = [fit_pairs]
    if options.precision:
        stages.append(_lowering(options))
    return stages


def _lowering(options: RewriteOptions) -> LowerPrecision:
    assert options.precision is not None
    return LowerPrecision(options.precision, bool(options.layers) and options.goal is None)


def sensitivity_for(options: RewriteOptions, job: PairingJob, context: Context) -> Sensitivity | None:
    """Measured where lrx is to choose ranks. A search that may lower the precision can do without any pair."""
    if options.goal is None or not options.goal.is_budget:
        return None
    unpairable = skip_reasons(job.layers, force=False, calibrated=job.calibration is not None)
    if options.max_drop is not None and options.precision and len(unpairable) == len(job.layers):
        return None
    return measure_sensitivity(job, context)


def search_for(
    options: RewriteOptions, job: PairingJob, sensitivity: Sensitivity | None, limit: DropLimit, context: Context
) -> Search:
    stages = stages_for(options)
    on_a_cpu = options.optimize is Optimize.SPEED and not context.device.accelerated
    if options.precision is Precision.FP16 and on_a_cpu:
        stages[-1] = replace(_lowering(options), only_stored="a CPU is no faster in float16")
    lowering = [stage for stage in stages if isinstance(stage, LowerPrecision) and stage.precision != Precision.FP32]
    if options.precision is Precision.INT8:
        lowering += [replace(lowering[0], tolerance=tolerance) for tolerance in _CAREFUL_TOLERANCES]
    if options.precision is Precision.FP16 and job.calibration and not on_a_cpu:
        lowering.append(replace(lowering[0], only_stored="float16 would lose more than --max-drop allows"))
    return Search(
        limit=limit,
        optimize=options.optimize,
        build=partial(run_stages, stages, job, context=context),
        without_pairs=[partial(run_stages, [stage], job, context=context) for stage in lowering],
        budget=budget_for(options, job, context),
        sensitivity=sensitivity,
    )
