"""Scores of a predictive distribution, which say how good its uncertainty is."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from lrx.core.tensors import Array
from lrx.metrics.classes import add_class_scores, labelled
from lrx.metrics.sums import RunningSums

BINS = 15
LEVELS = (50, 90, 95)  # percent, of the central intervals whose coverage is reported
_OUTCOME = np.dtype([("entropy", np.float32), ("wrong", bool)])  # all that is kept of each input or pixel
_PIECE = 2**20


@dataclass(frozen=True)
class Bin:
    confidence: float
    accuracy: float
    count: int


@dataclass(frozen=True)
class Quality:
    """One predictor's scores. Lower is better, except for `top1`, `top5`, `pll` and `coverage`."""

    name: str
    nll: float | None = None
    pll: float | None = None  # −nll
    crps: float | None = None
    top1: float | None = None
    top5: float | None = None
    brier: float | None = None
    ece: float | None = None  # expected calibration error of the top class, over equal bins
    aurc: float | None = None  # area under the risk-coverage curve, inputs ranked by entropy
    rmse: float | None = None
    coverage: dict[int, float] | None = None  # percent of targets inside each central interval
    reliability: tuple[Bin, ...] = ()


@dataclass(frozen=True)
class OodScore:
    """How well a score tells out-of-distribution inputs, the positives, from the rest."""

    score: str
    auroc: float
    fpr95: float  # the share of them that passes when 95% of the ordinary inputs do


@dataclass(frozen=True)
class Gain:
    """By how much one predictor's NLL is lower than another's on the same inputs, with its 95% interval."""

    nll: float
    low: float
    high: float


def mean_gain(gains: Array) -> Gain | None:
    """From each input's own gain, which is NaN if it has no label."""
    known = gains[~np.isnan(gains)]
    if len(known) < 2:
        return None
    mean = float(known.mean())
    margin = 1.96 * float(known.std(ddof=1)) / len(known) ** 0.5
    return Gain(mean, mean - margin, mean + margin)


def class_quality(name: str, parts: Iterable[tuple[Array, Array]], *, top5: bool) -> Quality:
    """Score `parts`, each of which holds log-probabilities [choices, classes] and their labels."""
    totals = RunningSums()
    brier = 0.0
    crps = 0.0
    sums = np.zeros((3, BINS))
    outcomes = []
    for part in parts:
        add_class_scores(totals, *part, top5=top5)
        logs, labels = labelled(*part)
        probs = np.exp(logs)
        misses = probs - (np.arange(logs.shape[1]) == labels[:, None])
        brier += np.square(misses).sum()  # importing scikit-learn's would take longer than a small job
        crps += np.square(misses.cumsum(axis=1)).sum()  # the ranked probability score
        correct = logs.argmax(axis=1) == labels
        sums += _bin_sums(probs.max(axis=1), correct)
        outcomes.append(np.rec.fromarrays([-(probs * logs).sum(axis=1), ~correct], dtype=_OUTCOME))
    nll = totals.mean("nll")
    if nll is None:
        return Quality(name)
    count = int(sums[0].sum())
    bins = tuple(Bin(float(sure / n), float(right / n), int(n)) for n, sure, right in sums.T if n)
    return Quality(
        name,
        nll=nll,
        pll=-nll,
        crps=float(crps / count),
        top1=totals.mean("top1"),
        top5=totals.mean("top5"),
        brier=float(brier / count),
        ece=sum(each.count * abs(each.accuracy - each.confidence) for each in bins) / count,
        aurc=_mean_risk(np.concatenate(outcomes)),
        reliability=bins,
    )


def regression_quality(name: str, mean: Array, std: Array | None, targets: Array) -> Quality:
    """Score a normal distribution around `mean`. Without `std`, only the mean is scored."""
    from scipy.special import ndtr, ndtri

    errors = targets - mean.reshape(targets.shape)
    rmse = float(np.sqrt(np.mean(errors**2)))
    if std is None:
        return Quality(name, rmse=rmse)
    std = np.maximum(np.broadcast_to(std, mean.shape).reshape(targets.shape).astype(np.float64), 1e-30)
    z = errors / std
    nll = float(normal_nll(errors, std).mean())
    crps = std * (z * (2 * ndtr(z) - 1) + np.sqrt(2 / np.pi) * np.exp(-(z**2) / 2) - 1 / np.sqrt(np.pi))
    coverage = {level: float(100 * np.mean(np.abs(z) <= ndtri(0.5 + level / 200))) for level in LEVELS}
    return Quality(name, nll, -nll, float(crps.mean()), rmse=rmse, coverage=coverage)


def ood_score(score: str, ordinary: Array, odd: Array) -> OodScore:
    from sklearn.metrics import roc_auc_score, roc_curve

    is_odd = np.repeat([0, 1], [len(ordinary), len(odd)])
    values = np.concatenate([ordinary, odd])
    odd_passed, ordinary_passed, _ = roc_curve(1 - is_odd, -values, drop_intermediate=False)
    return OodScore(score, float(roc_auc_score(is_odd, values)), float(odd_passed[np.argmax(ordinary_passed >= 0.95)]))


def normal_nll(errors: Array, std: Array) -> Array:
    variance = np.square(np.maximum(std.astype(np.float64), 1e-30))
    return np.asarray((np.log(2 * np.pi * variance) + errors**2 / variance) / 2)


def _bin_sums(confidence: Array, correct: Array) -> Array:
    """[3, BINS]: how many predictions each bin holds, their summed confidence, and how many are correct."""
    place = np.clip(np.ceil(confidence * BINS).astype(int) - 1, 0, BINS - 1)
    return np.array([np.bincount(place, weights, BINS) for weights in (None, confidence, correct)])


def _mean_risk(outcomes: Array) -> float:
    """The mean error rate as predictions are admitted in order of entropy."""
    wrong = outcomes["wrong"][np.argsort(outcomes["entropy"], kind="stable")]
    total = 0.0
    earlier = 0
    for start in range(0, len(wrong), _PIECE):
        errors = earlier + np.cumsum(wrong[start : start + _PIECE])
        total += float(np.sum(errors / np.arange(start + 1, start + len(errors) + 1)))
        earlier = errors[-1]
    return total / len(wrong)
