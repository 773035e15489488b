"""How `sample` and `bundle` reduce the passes: with the calibration of the very draws that run."""

import math
from dataclasses import dataclass, replace

from lrx.core.errors import LrxError
from lrx.core.progress import note
from lrx.core.tasks import Task
from lrx.evaluate.eval_model import EvalModel
from lrx.mcbn.calibration import Calibration, Holdout, Quantiles, Settings, threshold, uncertainties
from lrx.mcbn.draws import Method, Schedule
from lrx.mcbn.holdout import calibrate_stored
from lrx.mcbn.sampling import unfitted_summary
from lrx.passes.summary import Summary

_WAY_OUT = "Add --holdout DATA to this command, which fits exactly what runs."


@dataclass(frozen=True)
class Rejection:
    rate: float
    score: str


def rejection(task: Task, rate: float | None, by: str | None) -> Rejection | None:
    """The options --reject-rate and --reject-by, checked."""
    if rate is None:
        if by:
            raise LrxError("--reject-by: goes with --reject-rate. Give that too.")
        return None
    scores = uncertainties(task)
    score = (by or scores[0]).replace("-", "_")
    if not 0 < rate < 1:
        raise LrxError(f"--reject-rate {rate}: expected a share between 0 and 1, such as 0.05.")
    if score not in scores:
        raise LrxError(f"--reject-by {by}: expected {' or '.join(scores)}.")
    return Rejection(rate, score)


def summary_for(eval_model: EvalModel, plan: Schedule, held: Holdout | None, reject: Rejection | None) -> Summary:
    summary = unfitted_summary(eval_model, plan)
    if held is None:
        if reject:
            raise LrxError(
                "--reject-rate: needs held-out data to set its threshold. "
                "Add --holdout DATA, to this command or to `lrx record`."
            )
        return summary
    if held.task is not summary.task:
        raise LrxError(f"--task {summary.task}: the statistics were fitted for {held.task}. Record them again.")
    if held.quantiles:
        return _from_quantiles(summary, plan, held, held.quantiles, reject)
    fitted = held.calibrations.get(plan.settings)
    if fitted is None and held.outputs is not None and plan.method in (Method.SHARED, Method.INDEPENDENT):
        fitted = calibrate_stored(eval_model, plan, held)
    if fitted is None and reject:
        raise LrxError(
            f"--reject-rate: the statistics hold no threshold for {plan.settings}, and that of other draws would miss "
            f"the rate. {_WAY_OUT} Or use {_nearest(held, plan)}, which has one."
        )
    if fitted is None:
        nearest = _nearest(held, plan)
        fitted = held.calibrations[nearest]
        if fitted.temperature is not None or fitted.noise is not None:
            what = "temperature" if fitted.noise is None else "noise"
            note(f"The {what} is that of {nearest}. To fit it for these passes, add --holdout DATA with labels.")
    if reject:
        most = threshold(fitted.scores[reject.score], reject.rate, reject.score)
        summary = replace(summary, reject=(reject.score, most))
    return _with_parameters(summary, fitted)


def _nearest(held: Holdout, plan: Schedule) -> Settings:
    """The calibrated settings that are most like the plan's."""

    def distance(settings: Settings) -> tuple[bool, float, bool]:
        return settings.method != plan.method, abs(math.log(settings.passes / plan.passes)), settings.seed != plan.seed

    return min(held.calibrations, key=distance)


def _with_parameters(summary: Summary, fitted: Calibration) -> Summary:
    return replace(summary, temperature=fitted.temperature, noise=fitted.noise, spread=fitted.spread)


def _from_quantiles(
    summary: Summary, plan: Schedule, held: Holdout, quantiles: Quantiles, reject: Rejection | None
) -> Summary:
    """Statistics of format version 1 or 2. Their thresholds hold only for probabilities without a temperature."""
    if held.temperature is not None:
        note("These statistics are of an older format, with no temperature for the passes. Run `lrx record` again.")
    summary = _with_parameters(summary, quantiles.calibration)
    if reject is None:
        return summary
    same_draws = (plan.method is Method.INDEPENDENT or plan.whole_bank) and plan.passes in quantiles.passes
    if plan.method is Method.SBN or (summary.task is Task.REGRESSION and not same_draws):
        raise LrxError(
            f"--reject-rate: these statistics are of an older format, whose threshold would miss the rate under "
            f"{plan.settings}. {_WAY_OUT} Or run `lrx record` again."
        )
    passes = quantiles.passes[-1] if plan.method is Method.FAST else plan.passes
    return replace(summary, reject=(reject.score, quantiles.threshold(reject.score, reject.rate, passes)))
