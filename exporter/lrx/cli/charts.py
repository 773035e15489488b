"""The pictures of a report, drawn with matplotlib."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lrx.core.tensors import Array

if TYPE_CHECKING:
    import lrx

Chart = tuple[str, Figure]  # with its caption
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a layer's name is never a formula
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}
OURS, OTHER, MARK = "#1f6fb4", "#b4bcc4", "#d9620f"
_MOST_SPECTRA, _MOST_BARS, _MOST_INTERVALS = 12, 60, 150


def charts(result: object) -> Iterator[Chart]:
    return _CHARTS[type(result).__name__](result)


def _inspect(result: "lrx.InspectResult") -> Iterator[Chart]:
    yield from _macs([(layer.name, layer.macs, None) for layer in result.layers])
    yield from _spectra([(x.name, x.singular_values, x.break_even, None, x.weights) for x in result.layers])


def _rewrite(result: "lrx.RewriteResult") -> Iterator[Chart]:
    yield from _macs([(layer.name, layer.macs_before, layer.macs_after) for layer in result.layers])
    yield from _spectra([(x.name, x.singular_values, x.break_even, x.rank, x.weights_before) for x in result.layers])


def _macs(layers: list[tuple[str, int | None, int | None]]) -> Iterator[Chart]:
    shown = _largest([layer for layer in layers if layer[1]], _MOST_BARS, 1)
    if not shown:
        return
    figure, (axes,) = _panels(1, height=1.0 + 0.17 * len(shown))
    places, changed = np.arange(len(shown)), shown[0][2] is not None
    axes.barh(places, [before / 1e6 for _, before, _ in shown], color=OTHER if changed else OURS, label="before")
    if changed:
        axes.barh(places, [after / 1e6 for _, _, after in shown], height=0.5, color=OURS, label="after")
        figure.legend(loc="outside upper right", ncols=2)
    axes.set_yticks(places, [_clipped(name) for name, _, _ in shown], fontsize=8)
    axes.set(xlabel="million MACs for one input", ylim=(len(shown) - 0.4, -0.6))
    yield f"Where the MACs go{_among(shown, layers)}", figure


def _spectra(layers: list[tuple[str, Array | None, int | None, int | None, int]]) -> Iterator[Chart]:
    shown = _largest([layer for layer in layers if layer[1] is not None], _MOST_SPECTRA, 4)
    if not shown:
        return
    figure, panels = _panels(len(shown), columns=min(len(shown), 4), height=2.1 if len(shown) > 2 else 3.2)
    for axes, (name, values, even, rank, _) in zip(panels, shown, strict=True):
        axes.plot(np.arange(1, len(values) + 1), values, color=OURS, label="singular values")
        axes.axvline(even, color="grey", linestyle=":", label="break-even")
        if rank:
            axes.axvline(rank, color=MARK, label="chosen rank")
        axes.set(title=_clipped(name), xlabel="rank", ylim=(0, None))
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    yield f"Singular values of the weights{_among(shown, layers)}", figure


def _sweep(result: "lrx.SweepResult") -> Iterator[Chart]:
    labels = {"top1": "top-1 (%)", "rmse": "RMSE", "kl": "KL from the dense model", "relative_error": "output error"}
    keys = [key for key in labels if getattr(result.dense, key) is not None][:2]
    rows = sorted(result.rows, key=lambda row: row.weights)
    figure, panels = _panels(len(keys))
    for axes, key in zip(panels, keys, strict=True):
        points = [(100 * row.weights / result.dense.weights, getattr(row, key)) for row in rows]
        axes.plot(*zip(*points, strict=True), "o-", color=OURS, label="rank")
        for row, point in zip(rows, points, strict=True):
            axes.annotate(str(row.rank), point, xytext=(4, 5), textcoords="offset points")
        axes.axhline(getattr(result.dense, key), color="grey", linestyle="--", label="dense")
        axes.axvline(100, color="grey", linestyle=":", label="break-even")
        axes.set(xlabel="weights of the swept layers (% of dense)", ylabel=labels[key])
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    yield "Accuracy and KL against size", figure


def _check(result: "lrx.CheckResult") -> Iterator[Chart]:
    labels = {"top1": "top-1 (%)", "top5": "top-5 (%)", "nll": "NLL", "rmse": "RMSE"}
    labels = {key: label for key, label in labels.items() if getattr(result, key) is not None}
    models: dict[str, object] = {"model": result} | (
        {"reference": result.reference} if labels and result.reference else {}
    )
    labels = labels or {"agreement": "agreement (%)", "kl": "KL", "relative_error": "relative output error"}
    keys = [key for key in labels if getattr(result, key) is not None]
    figure, panels = _panels(len(keys), height=2.6)
    for axes, key in zip(panels, keys, strict=True):
        bars = axes.bar(list(models), [getattr(each, key) for each in models.values()], 0.6, color=[OURS, OTHER])
        axes.bar_label(bars, fmt="%.4g")
        axes.set(title=labels[key], xlim=(-0.8, len(models) - 0.2), ymargin=0.15)
    yield "Scores", figure


def _sample(result: "lrx.SampleResult") -> Iterator[Chart]:
    if result.task == "regression":
        yield _intervals(result)
    elif result.quality and result.nll is not None:
        yield _calibration(result)
    figure, panels = _panels(len(result.uncertainty), height=2.6)
    for axes, name in zip(panels, result.uncertainty, strict=True):
        axes.hist(result.arrays[name].reshape(result.inputs, -1).mean(axis=1), bins=40, color=OURS)
        axes.set_yscale("symlog", linthresh=1)
        axes.yaxis.set_major_formatter("{x:g}")
        axes.set(xlabel=name.replace("_", " "), ylabel="inputs")
    yield "How unsure the model is of each input", figure
    half = len(result.examples) // 2
    for caption, examples in (("most", result.examples[:half]), ("least", result.examples[half:][::-1])):
        if examples:
            yield f"The {caption} certain inputs", _gallery(result, examples)


def _calibration(result: "lrx.SampleResult") -> Chart:
    figure, (curve, diagram) = _panels(2, height=3.4)
    passes = [point.passes for point in result.curve]
    curve.plot(passes, [point.nll or 0 for point in result.curve], "o-", color=OURS, label="MCBN")
    diagram.plot([0, 1], [0, 1], color=OTHER, linewidth=1)
    for quality, colour in zip(result.quality, (OURS, "grey", MARK), strict=False):
        if quality is not result.quality[0]:
            curve.axhline(quality.nll or 0, color=colour, linestyle="--", label=quality.name)
        confidence, accuracy, count = np.array([(b.confidence, b.accuracy, b.count) for b in quality.reliability]).T
        diagram.scatter(confidence, accuracy, 4 + 150 * np.sqrt(count / count.sum()), colour, alpha=0.7, linewidths=0)
    curve.set(xscale="log", xlabel="passes", ylabel="NLL", title="NLL against passes")
    curve.set_xticks(passes, map(str, passes))
    curve.minorticks_off()
    diagram.set(xlabel="confidence", ylabel="accuracy", title="Reliability (larger dots hold more inputs)")
    figure.legend(*curve.get_legend_handles_labels(), loc="outside upper right", ncols=3)
    return "Is the confidence deserved?", figure


def _intervals(result: "lrx.SampleResult") -> Chart:
    kind = "std" if "std" in result.arrays else "model_std"
    mean, std = (result.arrays[name].reshape(result.inputs, -1)[:, 0] for name in ("mean", kind))
    order = np.argsort(mean)[:: math.ceil(result.inputs / _MOST_INTERVALS)]
    figure, (axes,) = _panels(1, height=3.6)
    label = "95% interval" if kind == "std" else "±1.96 model_std, without observation noise"
    axes.errorbar(np.arange(len(order)), mean[order], 1.96 * std[order], fmt="_", color=OURS, elinewidth=1, label=label)
    if result.labels is not None:
        axes.plot(result.labels[order, 0], ".", color=MARK, label="target")
    axes.set(xlabel="inputs, in order of their prediction", ylabel="first output")
    axes.legend(loc="upper left")
    return "Prediction intervals", figure


def _gallery(result: "lrx.SampleResult", examples: Sequence[Any]) -> Figure:
    maps = result.task == "segmentation" and result.arrays["entropy"].ndim == 3
    figure = Figure(figsize=(9, 4.0 if maps else 1.9))
    grid = figure.subplots(3 if maps else 1, 8, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for column, example in zip(grid.T, examples, strict=False):
        picture = example.picture.astype(np.float32)
        picture = (picture - picture.min()) / (np.ptp(picture) or 1)
        column[0].imshow(picture if picture.shape[2] == 3 else picture[..., 0], cmap="gray")
        column[0].set_title(_caption(result, example.index, example.uncertainty), fontsize=7)
        if maps:
            probs = result.arrays["probs"][example.index]
            column[1].imshow(
                probs.argmax(axis=0), cmap="tab20", vmin=0, vmax=max(len(probs) - 1, 19), interpolation="nearest"
            )
            column[2].imshow(result.arrays["entropy"][example.index], cmap="magma", vmin=0, vmax=np.log(len(probs)))
            column[1].set_title("classes", fontsize=7)
            column[2].set_title("entropy", fontsize=7)
    return figure


def _caption(result: "lrx.SampleResult", index: int, uncertainty: float) -> str:
    def named(number: int) -> str:
        return _clipped(result.classes[number], 16) if result.classes and number < len(result.classes) else str(number)

    lines = [_clipped(result.names[index], 16), f"{next(iter(result.uncertainty))} {uncertainty:.2g}"]
    if result.task in ("classification", "binary"):
        lines.append(f"says {named(int(result.arrays['probs'][index].argmax()))}")
        lines += [] if result.labels is None else [f"is {named(int(result.labels[index]))}"]
    return "\n".join(lines)


def _panels(count: int, columns: int | None = None, height: float = 3.2) -> tuple[Figure, list[Axes]]:
    rows = math.ceil(count / (columns or count))
    figure = Figure(figsize=(9, rows * height))
    return figure, [figure.add_subplot(rows, columns or count, place + 1) for place in range(count)]


def _largest(layers: list[Any], most: int, by: int) -> list[Any]:
    """The `most` largest, still in running order."""
    kept = sorted(range(len(layers)), key=lambda index: -layers[index][by])[:most]
    return [layers[index] for index in sorted(kept)]


def _among(shown: list[Any], layers: list[Any]) -> str:
    return f" (the {len(shown)} largest of {len(layers)} layers)" if len(shown) < len(layers) else ""


def _clipped(text: str, most: int = 32) -> str:
    text = "".join(each if each.isprintable() else "?" for each in text)
    return text if len(text) <= most else "…" + text[1 - most :]


_CHARTS: dict[str, Callable[[Any], Iterator[Chart]]] = {
    "InspectResult": _inspect,
    "RewriteResult": _rewrite,
    "SweepResult": _sweep,
    "CheckResult": _check,
    "SampleResult": _sample,
}
