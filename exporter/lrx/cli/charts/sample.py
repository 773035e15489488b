"""The charts of `lrx sample`."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from lrx.api.sample import SampleResult
from lrx.cli.charts.figures import BLUE, GREY, ORANGE, Chart, add_legend, panels
from lrx.cli.charts.gallery import galleries

_MOST_INTERVALS = 150
_FIRST_STYLE: dict[str, Any] = {"color": "grey"}
_SCORE_STYLES: dict[str, dict[str, Any]] = {
    "mutual_information": {"color": "grey", "linestyle": "--"},
    "novelty": {"color": ORANGE},
    "combined": {"color": BLUE},
}


def charts(result: SampleResult) -> Iterator[Chart]:
    if result.task == "regression":
        yield from _intervals(result)
    elif result.quality and result.nll is not None:
        yield _calibration(result)
    if result.risk:
        yield _risk(result)
    if result.uncertainty:
        yield _histograms(result)
    yield from galleries(result)


def _histograms(result: SampleResult) -> Chart:
    figure, plots = panels(len(result.uncertainty), height=2.6)
    for axes, name in zip(plots, result.uncertainty, strict=True):
        axes.hist(result.scores[name], bins=40, color=BLUE)
        axes.set_yscale("symlog", linthresh=1)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.locator_params(axis="x", nbins=6)
        axes.set(xlabel=name.replace("_", " "), ylabel="inputs")
    return Chart("How uncertain the model is about each input", figure)


def _risk(result: SampleResult) -> Chart:
    regression = result.task == "regression"
    figure, (axes,) = panels(1, height=3.2)
    for curve in result.risk:
        risk = np.sqrt(curve.risk) if regression else 100 * np.array(curve.risk)
        axes.plot(curve.kept, risk, label=curve.score.replace("_", " "), **_SCORE_STYLES.get(curve.score, _FIRST_STYLE))
    if result.rejected is not None:
        axes.axvline(100 - result.rejected, color=GREY, linewidth=1, label="--reject-rate")
    axes.set(xlabel="coverage: % of the inputs that are kept", ylabel="risk: RMSE" if regression else "risk: % wrong")
    axes.set_ylim(bottom=0)
    add_legend(figure, axes, columns=5)
    explanation = "Each line rejects the inputs with the highest values of one score. Lower is better."
    return Chart("Does rejecting inputs remove errors?", figure, explanation)


def _calibration(result: SampleResult) -> Chart:
    figure, (curve, diagram) = panels(2, height=3.4)
    passes = [point.passes for point in result.curve]
    curve.plot(passes, [point.nll or 0 for point in result.curve], "o-", color=BLUE, label=result.quality[0].name)
    diagram.plot([0, 1], [0, 1], color=GREY, linewidth=1)
    for quality, colour in zip(result.quality, (BLUE, "grey", ORANGE), strict=False):
        if quality is not result.quality[0]:
            curve.axhline(quality.nll or 0, color=colour, linestyle="--", label=quality.name)
        bins = quality.reliability
        counts = np.array([each.count for each in bins])
        areas = 4 + 150 * np.sqrt(counts / counts.sum())
        diagram.scatter(
            [x.confidence for x in bins], [x.accuracy for x in bins], areas, colour, alpha=0.7, linewidths=0
        )
    curve.set(xscale="log", xlabel="passes", ylabel="NLL", title="NLL against passes")
    labelled = [count for count in passes if count == passes[-1] or count < passes[-1] / 1.5]  # the last may be close
    curve.set_xticks(labelled, map(str, labelled))
    curve.minorticks_off()
    diagram.set(xlabel="confidence", ylabel="accuracy", title="Accuracy against confidence")
    add_legend(figure, curve)
    explanation = (
        "A lower negative log-likelihood (NLL) is better. On the right, dots below the diagonal show overconfidence, "
        "and larger dots stand for more inputs."
    )
    return Chart("Can the probabilities be trusted?", figure, explanation)


def _intervals(result: SampleResult) -> Iterator[Chart]:
    first = {name: values.reshape(len(values), -1)[:, 0] for name, values in result.arrays.items()}
    mean = first["mean"]
    if "low" in first:
        label = f"interval for --coverage {result.coverage}"
        margins = np.stack([mean - first["low"], first["high"] - mean])
    elif kind := next((name for name in ("std", "model_std") if name in first), None):
        label = "95% interval" if kind == "std" else "±1.96 model_std, without observation noise"
        margins = 1.96 * first[kind]
    else:
        return
    order = np.argsort(mean)[:: math.ceil(result.inputs / _MOST_INTERVALS)]
    figure, (axes,) = panels(1, height=3.6)
    axes.errorbar(
        np.arange(len(order)), mean[order], margins[..., order], fmt="_", color=BLUE, elinewidth=1, label=label
    )
    if result.labels is not None:
        axes.plot(result.labels[order, 0], ".", color=ORANGE, label="target")
    axes.set(xlabel="inputs, in order of their prediction", ylabel="first output")
    add_legend(figure, axes)
    yield Chart("Prediction intervals", figure)
