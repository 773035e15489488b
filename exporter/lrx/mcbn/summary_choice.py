"""Choosing the summary of `sample` and `bundle`: it uses what was fitted for the very draws that run."""

import math
from dataclasses import replace

from lrx.core.errors import LrxError
from lrx.core.progress import note
from lrx.data.dataset import Dataset
from lrx.evaluate.eval_model import EvalModel
from lrx.mcbn.draws import Method, Schedule
from lrx.mcbn.holdout_fitting import fit_holdout, fit_stored_outputs
from lrx.mcbn.holdout_results import DrawSettings, HoldoutResults, LegacyQuantiles
from lrx.mcbn.rejection import Rejection, threshold
from lrx.mcbn.statistics import Statistics
from lrx.mcbn.summariser import unfitted_summary
from lrx.runtime.context import Context
from lrx.tasks.prediction import Summary

_WAY_OUT = "Add --holdout DATA to this command, which fits exactly what runs."


def choose_holdout(
    eval_model: EvalModel, statistics: Statistics, schedule: Schedule, data: Dataset | None, context: Context
) -> HoldoutResults | None:
    """What `record` fitted or, if there is held-out `data`, a new fit of exactly these draws."""
    stored = statistics.holdout
    if data is None:
        return stored
    if data.labelled or stored is None:
        return fit_holdout(eval_model, statistics.bank, [schedule], data, context)
    # Without labels, only the thresholds can be fitted afresh.
    earlier = choose_summary(eval_model, schedule, stored, None).fitted
    refitted = fit_holdout(eval_model, statistics.bank, [schedule], data, context, earlier)
    return replace(refitted, baseline=stored.baseline)


def choose_summary(
    eval_model: EvalModel, schedule: Schedule, held: HoldoutResults | None, reject: Rejection | None
) -> Summary:
    summary = unfitted_summary(eval_model, schedule.mixing)
    if held is None:
        if reject:
            raise LrxError(
                "--reject-rate: needs held-out data to set its threshold. "
                "Add --holdout DATA, to this command or to `lrx record`."
            )
        return summary
    if held.task is not eval_model.task:
        raise LrxError(f"--task {eval_model.task}: the statistics were fitted for {held.task}. Record them again.")
    if held.quantiles:
        return _from_quantiles(summary, schedule, held, held.quantiles, reject)
    fit = held.fits.get(schedule.settings)
    if fit is None and held.outputs is not None and schedule.method in (Method.SHARED, Method.INDEPENDENT):
        fit = fit_stored_outputs(eval_model, schedule, held)
    if fit is None and reject:
        raise LrxError(
            f"--reject-rate: the statistics hold no threshold for {schedule.settings}, and that of other draws "
            f"would miss the rate. {_WAY_OUT} Or use {_nearest(held, schedule)}, which has one."
        )
    if fit is None:
        nearest = _nearest(held, schedule)
        fit = held.fits[nearest]
        if not fit.fitted.empty:
            what = summary.definition.fitted_name
            note(f"The {what} is that of {nearest}. To fit it for these passes, add --holdout DATA with labels.")
    if reject:
        highest = threshold(fit.scores[reject.score], reject.rate, reject.score)
        summary = replace(summary, reject=(reject.score, highest))
    return replace(summary, fitted=fit.fitted)


def _nearest(held: HoldoutResults, schedule: Schedule) -> DrawSettings:
    """The fitted settings that are most like the schedule's."""

    def distance(settings: DrawSettings) -> tuple[bool, float, bool]:
        return (
            settings.method != schedule.method,
            abs(math.log(settings.passes / schedule.passes)),
            settings.seed != schedule.seed,
        )

    return min(held.fits, key=distance)


def _from_quantiles(
    summary: Summary, schedule: Schedule, held: HoldoutResults, quantiles: LegacyQuantiles, reject: Rejection | None
) -> Summary:
    """Statistics of format version 1 or 2. Their thresholds hold only for probabilities without a temperature."""
    if held.baseline.temperature is not None:
        note("These statistics are of an older format, with no temperature for the passes. Run `lrx record` again.")
    summary = replace(summary, fitted=quantiles.fitted)
    if reject is None:
        return summary
    same_draws = (schedule.method is Method.INDEPENDENT or schedule.whole_bank) and schedule.passes in quantiles.passes
    if schedule.method is Method.SBN or (reject.score == "model_std" and not same_draws):
        raise LrxError(
            f"--reject-rate: these statistics are of an older format, whose threshold would miss the rate under "
            f"{schedule.settings}. {_WAY_OUT} Or run `lrx record` again."
        )
    passes = quantiles.passes[-1] if schedule.method is Method.FAST else schedule.passes
    return replace(summary, reject=(reject.score, quantiles.threshold(reject.score, reject.rate, passes)))
