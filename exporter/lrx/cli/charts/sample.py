"""The charts of `lrx sample`."""

import math
from collections.abc import Iterator

import numpy as np

from lrx.api.sample import SampleResult
from lrx.cli.charts.figures import BLUE, GREY, ORANGE, Chart, add_legend, panels
from lrx.cli.charts.gallery import galleries

_MOST_INTERVALS = 150


def charts(result: SampleResult) -> Iterator[Chart]:
    if result.task == "regression":
        yield _intervals(result)
    elif result.quality and result.nll is not None:
        yield _calibration(result)
    yield _histograms(result)
    yield from galleries(result)


def _histograms(result: SampleResult) -> Chart:
    figure, plots = panels(len(result.uncertainty), height=2.6)
    for axes, name in zip(plots, result.uncertainty, strict=True):
        axes.hist(result.arrays[name].reshape(result.inputs, -1).mean(axis=1), bins=40, color=BLUE)
        axes.set_yscale("symlog", linthresh=1)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.locator_params(axis="x", nbins=6)
        axes.set(xlabel=name.replace("_", " "), ylabel="inputs")
    return Chart("How uncertain the model is about each input", figure)


def _calibration(result: SampleResult) -> Chart:
    figure, (curve, diagram) = panels(2, height=3.4)
    passes = [point.passes for point in result.curve]
    curve.plot(passes, [point.nll or 0 for point in result.curve], "o-", color=BLUE, label="MCBN")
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


def _intervals(result: SampleResult) -> Chart:
    kind = "std" if "std" in result.arrays else "model_std"
    mean = result.arrays["mean"].reshape(result.inputs, -1)[:, 0]
    std = result.arrays[kind].reshape(result.inputs, -1)[:, 0]
    order = np.argsort(mean)[:: math.ceil(result.inputs / _MOST_INTERVALS)]
    figure, (axes,) = panels(1, height=3.6)
    label = "95% interval" if kind == "std" else "±1.96 model_std, without observation noise"
    axes.errorbar(np.arange(len(order)), mean[order], 1.96 * std[order], fmt="_", color=BLUE, elinewidth=1, label=label)
    if result.labels is not None:
        axes.plot(result.labels[order, 0], ".", color=ORANGE, label="target")
    axes.set(xlabel="inputs, in order of their prediction", ylabel="first output")
    add_legend(figure, axes)
    return Chart("Prediction intervals", figure)
