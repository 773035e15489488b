"""The stages that turn the source model into a rewritten one. Each takes a `Rewritten` and returns another."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from lrx.core.errors import LrxError
from lrx.graph.model import Model
from lrx.lowrank.fit import fit_factors
from lrx.lowrank.job import PairingJob
from lrx.lowrank.plan import RankPlan
from lrx.passes.pairs import replace_layers
from lrx.runtime.context import Context


@dataclass(frozen=True, eq=False)
class Rewritten:
    model: Model
    plan: RankPlan = field(default_factory=RankPlan)
    errors: Mapping[str, float] = field(default_factory=dict)  # see `lowrank.fit.Fit`


Stage = Callable[[Rewritten, PairingJob, Context], Rewritten]


def run_stages(stages: Sequence[Stage], job: PairingJob, plan: RankPlan, context: Context) -> Rewritten:
    rewritten = Rewritten(job.model, plan)
    for stage in stages:
        rewritten = stage(rewritten, job, context)
    return rewritten


def fit_pairs(rewritten: Rewritten, job: PairingJob, context: Context) -> Rewritten:
    plan = rewritten.plan
    if not plan.pairs:
        reasons = " ".join(f"{name}: {reason}." for name, reason in list(plan.skipped.items())[-3:])
        raise LrxError(
            f"Nothing was rewritten. {reasons or 'The model has no linear layer.'} "
            "A budget considers convolutions too: try --params 0.5 or --macs 0.5, with --calib DATA."
        )
    fit = fit_factors(job, plan, context)
    return replace(rewritten, model=replace_layers(rewritten.model, fit.factors), errors=fit.errors)
