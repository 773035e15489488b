"""From the option that says how much to compress to the rank of each layer."""

from lrx.core.errors import LrxError
from lrx.lowrank.budget import Budget, mac_budget, plan_within, time_budget, weight_budget
from lrx.lowrank.job import PairingJob
from lrx.lowrank.plan import RankPlan, plan_ranks
from lrx.lowrank.sensitivity import Sensitivity
from lrx.rewriting.goal import stated_ranks
from lrx.rewriting.lower_precision import int8_where_faster
from lrx.rewriting.options import Optimize, Precision, RewriteOptions
from lrx.runtime.context import Context


def choose_ranks(
    options: RewriteOptions, job: PairingJob, sensitivity: Sensitivity | None, context: Context
) -> RankPlan:
    """For any goal but `--max-drop`. A budget needs the layers' `sensitivity`."""
    goal = options.goal
    if goal is None:
        return RankPlan()
    if sensitivity:
        return plan_within(budget_for(options, job, context), sensitivity, goal.value)
    wanted = stated_ranks(goal, job, layers_named=bool(options.layers))
    plan = plan_ranks(job.layers, wanted, force=options.force, calibrated=job.calibration is not None)
    if not plan.pairs:
        reasons = " ".join(f"{name}: {reason}." for name, reason in list(plan.skipped.items())[-3:])
        raise LrxError(
            f"Nothing was rewritten. {reasons or 'The model has no linear layer.'} "
            "A budget considers convolutions too: try --params 0.5 or --macs 0.5, with --calib DATA."
        )
    return plan


def budget_for(options: RewriteOptions, job: PairingJob, context: Context) -> Budget:
    """What the ranks are to save: weights, multiply-accumulates or time."""
    assert options.goal is not None
    if options.goal.option != "macs" and options.optimize is Optimize.SIZE:
        return weight_budget(job)
    as_deployed = int8_where_faster(job.model, context) if options.precision is Precision.INT8 else None
    return (mac_budget if options.goal.option == "macs" else time_budget)(job, as_deployed, context)
