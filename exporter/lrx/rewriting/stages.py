"""The stages that turn the source model into a rewritten one. Each takes a `Rewritten` and returns another."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from lrx.graph.model import Model
from lrx.lowrank.fit import fit_factors
from lrx.lowrank.job import PairingJob
from lrx.lowrank.plan import RankPlan
from lrx.passes.pairs import replace_layers
from lrx.precision.choices import LayerPrecision
from lrx.runtime.context import Context


@dataclass(frozen=True, eq=False)
class Rewritten:
    model: Model
    plan: RankPlan = field(default_factory=RankPlan)
    errors: Mapping[str, float] = field(default_factory=dict)  # see `lowrank.fit.Fit`
    precisions: Mapping[str, LayerPrecision] = field(default_factory=dict)  # by the names of the layers in `model`
    weights: int | None = None  # how many there were before they were rounded, which adds scales to the file


Stage = Callable[[Rewritten, PairingJob, Context], Rewritten]


def run_stages(stages: Sequence[Stage], job: PairingJob, plan: RankPlan, context: Context) -> Rewritten:
    rewritten = Rewritten(job.model, plan)
    for stage in stages:
        rewritten = stage(rewritten, job, context)
    return rewritten


def fit_pairs(rewritten: Rewritten, job: PairingJob, context: Context) -> Rewritten:
    if not rewritten.plan.pairs:
        return rewritten
    fit = fit_factors(job, rewritten.plan, context)
    return replace(rewritten, model=replace_layers(rewritten.model, fit.factors), errors=fit.errors)
