"""Scoring sampled data beside the unsampled model."""

from dataclasses import dataclass, replace

import numpy as np

from lrx.mcbn.holdout_results import HoldoutResults
from lrx.mcbn.sampled_data import SampledData
from lrx.metrics.quality import Gain, OodScore, Quality, mean_gain, ood_score
from lrx.tasks.prediction import Baseline, Summary

_RISK_LEVELS = np.arange(5, 101, 5)  # percent of the inputs


@dataclass(frozen=True)
class RiskCurve:
    """The error among the inputs that are kept, as those with the highest score are rejected."""

    score: str
    kept: tuple[int, ...]  # percent of the inputs
    risk: tuple[float, ...]  # the share of wrong answers, or the mean squared error


def score_quality(sampled: SampledData, summary: Summary, held: HoldoutResults | None) -> tuple[Quality, ...]:
    """The scores of the method that ran, followed by those of the methods that it must beat. They need labels."""
    if sampled.labels is None or sampled.unsampled is None:
        return ()
    baseline = held.baseline if held else Baseline()
    ours, *others = summary.definition.qualities(sampled.arrays, sampled.unsampled, sampled.labels, baseline)
    return (ours, *others) if summary.sampled else (replace(ours, name="plain"), others[0])


def score_sampling(sampled: SampledData, summary: Summary, held: HoldoutResults | None) -> Gain | None:
    """What the passes gain over one pass with a temperature or a constant deviation of its own."""
    if sampled.labels is None or sampled.unsampled is None or held is None or not summary.sampled:
        return None
    gains = summary.definition.gains(sampled.arrays, sampled.unsampled, sampled.labels, held.baseline)
    return None if gains is None else mean_gain(gains)


def score_risk(sampled: SampledData, summary: Summary) -> tuple[RiskCurve, ...]:
    if sampled.labels is None:
        return ()
    errors = summary.definition.errors(sampled.arrays, sampled.labels)
    known = ~np.isnan(errors)
    counts = np.ceil(_RISK_LEVELS * known.sum() / 100).astype(int)
    curves = []
    for name in _rejecting_scores(sampled, summary) if known.any() else ():
        sums = np.cumsum(errors[known][np.argsort(sampled.scores[name][known], kind="stable")])
        curves.append(RiskCurve(name, tuple(_RISK_LEVELS.tolist()), tuple((sums[counts - 1] / counts).tolist())))
    return tuple(curves)


def score_ood(ordinary: SampledData, ood: SampledData, summary: Summary) -> tuple[OodScore, ...]:
    """How well each score tells the out-of-distribution inputs from the ordinary ones."""
    both = []
    for sampled in (ordinary, ood):
        assert sampled.unsampled is not None
        scores = {name: sampled.scores[name] for name in summary.uncertainties}
        scores |= summary.definition.baseline_uncertainties(sampled.unsampled)
        both.append(scores | {name: sampled.scores[name] for name in _rejecting_scores(sampled, summary)})
    return tuple(ood_score(name, both[0][name], both[1][name]) for name in both[0])


def _rejecting_scores(sampled: SampledData, summary: Summary) -> list[str]:
    return [name for name in (*summary.uncertainties, "novelty", "combined") if name in sampled.scores]
