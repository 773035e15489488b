"""Choosing the summary of `sample` and `bundle`: it uses what was fitted for the very draws that run."""

import math
from dataclasses import replace

from lrx.core.errors import LrxError
from lrx.core.progress import note
from lrx.data.dataset import Dataset
from lrx.evaluate.eval_model import EvalModel
from lrx.mcbn.draws import Method, Schedule
from lrx.mcbn.holdout_fitting import fit_holdout, fit_stored_outputs
from lrx.mcbn.holdout_results import DrawSettings, HoldoutFit, HoldoutResults, LegacyQuantiles, surprises
from lrx.mcbn.rejection import Rejection, threshold
from lrx.mcbn.statistics import Statistics
from lrx.mcbn.summariser import unfitted_summary
from lrx.metrics.conformal import conformal_quantile
from lrx.runtime.context import Context
from lrx.tasks.prediction import Fitted, Summary

_WAY_OUT = "Add --holdout DATA to this command, which fits exactly what runs."
_NEEDS_HOLDOUT = "Add --holdout DATA, to this command or to `lrx record`."


def choose_holdout(
    eval_model: EvalModel, statistics: Statistics, schedule: Schedule, data: Dataset | None, context: Context
) -> HoldoutResults | None:
    """What `record` fitted or, if there is held-out `data`, a new fit of exactly these draws."""
    stored = statistics.holdout
    if data is None:
        return stored
    if data.labelled or stored is None:
        return fit_holdout(eval_model, statistics, [schedule], data, context)
    # Without labels, only the thresholds can be fitted afresh.
    earlier = choose_summary(eval_model, schedule, stored).fitted
    refitted = fit_holdout(eval_model, statistics, [schedule], data, context, earlier)
    exact = _exact_fit(eval_model, schedule, stored)
    fit = replace(refitted.fits[schedule.settings], nonconformity=exact.nonconformity if exact else None)
    return replace(refitted, fits={schedule.settings: fit}, baseline=stored.baseline)


def choose_summary(
    eval_model: EvalModel,
    schedule: Schedule,
    held: HoldoutResults | None,
    reject: Rejection | None = None,
    coverage: float | None = None,
) -> Summary:
    summary = unfitted_summary(eval_model, schedule)
    if held and held.task is not eval_model.task:
        raise LrxError(f"--task {eval_model.task}: the statistics were fitted for {held.task}. Record them again.")
    if coverage and (held is None or held.quantiles):
        older = " These statistics are of an older format." * (held is not None)
        raise LrxError(f"--coverage: needs held-out data with labels.{older} {_NEEDS_HOLDOUT}")
    if held is None:
        if reject:
            raise LrxError(f"--reject-rate: needs held-out data to set its threshold. {_NEEDS_HOLDOUT}")
        return summary
    if held.quantiles:
        return _from_quantiles(summary, schedule, held, held.quantiles, reject)
    flag = "--reject-rate" if reject else "--coverage" if coverage else None
    fit = _exact_fit(eval_model, schedule, held) or _nearest_fit(summary, schedule, held, flag)
    uncertainty = fit.scores[summary.definition.uncertainties[0]]
    summary = replace(summary, fitted=fit.fitted, surprises=surprises(held.distances, uncertainty))
    if reject:
        highest = threshold(fit.scores[reject.score], reject.rate, reject.score)
        summary = replace(summary, reject=(reject.score, highest))
    if coverage is None:
        return summary
    if fit.nonconformity is None:
        raise LrxError(f"--coverage: needs held-out data with labels, and this had none. {_NEEDS_HOLDOUT}")
    return replace(summary, conformal=conformal_quantile(fit.nonconformity, coverage))


def _exact_fit(eval_model: EvalModel, schedule: Schedule, held: HoldoutResults) -> HoldoutFit | None:
    fit = held.fits.get(schedule.settings)
    if fit is None and held.stored and not schedule.int8 and schedule.method in (Method.SHARED, Method.INDEPENDENT):
        return fit_stored_outputs(eval_model, schedule, held)
    return fit


def _nearest_fit(summary: Summary, schedule: Schedule, held: HoldoutResults, flag: str | None) -> HoldoutFit:
    """The fit whose settings are most like the schedule's, unless the option `flag` needs an exact one."""
    wanted = schedule.settings

    def distance(settings: DrawSettings) -> tuple[bool, bool, float, bool, bool]:
        return (
            settings.method == Method.PLAIN,
            settings.method != wanted.method,
            abs(math.log(settings.passes / wanted.passes)),
            settings.int8 != wanted.int8,
            settings.seed != wanted.seed,
        )

    nearest = min(held.fits, key=distance)
    if flag:
        usable = min(held.fits, key=lambda settings: (settings.int8 != wanted.int8, distance(settings)))
        raise LrxError(
            f"{flag}: the statistics hold no threshold for {wanted}, and that of other draws would miss the rate. "
            f"{_WAY_OUT} Or use {usable}, which has one."
        )
    if not held.fits[nearest].fitted.empty:
        what = summary.definition.fitted_name
        note(f"The {what} is that of {nearest}. To fit it for these passes, add --holdout DATA with labels.")
    return held.fits[nearest]


def _from_quantiles(
    summary: Summary, schedule: Schedule, held: HoldoutResults, quantiles: LegacyQuantiles, reject: Rejection | None
) -> Summary:
    """Statistics of format version 1 or 2. Their thresholds hold only for sampling without a temperature."""
    if schedule.sampled and held.baseline.temperature is not None:
        note("These statistics are of an older format, with no temperature for the passes. Run `lrx record` again.")
    unsampled = Fitted(held.baseline.temperature, held.baseline.constant_std)
    summary = replace(summary, fitted=quantiles.fitted if schedule.sampled else unsampled)
    if reject is None:
        return summary
    same_draws = (schedule.method is Method.INDEPENDENT or schedule.whole_bank) and schedule.passes in quantiles.passes
    if schedule.method in (Method.SBN, Method.PLAIN) or (reject.score == "model_std" and not same_draws):
        raise LrxError(
            f"--reject-rate: these statistics are of an older format, whose threshold would miss the rate under "
            f"{schedule.settings}. {_WAY_OUT} Or run `lrx record` again."
        )
    passes = quantiles.passes[-1] if schedule.method is Method.FAST else schedule.passes
    return replace(summary, reject=(reject.score, quantiles.threshold(reject.score, reject.rate, passes)))
