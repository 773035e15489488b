"""Scoring sampled data beside the unsampled model."""

from lrx.mcbn.holdout_results import HoldoutResults
from lrx.mcbn.sampled_data import SampledData
from lrx.metrics.quality import OodScore, Quality, ood_score
from lrx.metrics.rows import per_input
from lrx.tasks.prediction import Baseline, PredictionTask


def score_quality(sampled: SampledData, definition: PredictionTask, held: HoldoutResults | None) -> tuple[Quality, ...]:
    """The scores of MCBN, followed by those of the methods that it must beat. Without labels there are none."""
    if sampled.labels is None or sampled.unsampled is None:
        return ()
    baseline = held.baseline if held else Baseline()
    return tuple(definition.qualities(sampled.arrays, sampled.unsampled, sampled.labels, baseline))


def score_ood(ordinary: SampledData, ood: SampledData, definition: PredictionTask) -> tuple[OodScore, ...]:
    """How well each uncertainty tells the out-of-distribution inputs from the ordinary ones."""
    both = []
    for sampled in (ordinary, ood):
        assert sampled.unsampled is not None
        scores = {name: per_input(sampled.arrays[name]) for name in definition.uncertainties}
        both.append(scores | definition.baseline_uncertainties(sampled.unsampled))
    return tuple(ood_score(name, both[0][name], both[1][name]) for name in both[0])
