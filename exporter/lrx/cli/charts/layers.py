"""Charts of a model's layers: what each costs, and how well it would compress."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from lrx.cli.charts.figures import BLUE, GREY, ORANGE, WIDTH, Chart, add_legend, fitted, panels
from lrx.core.tensors import Array

_MOST_BARS = 60
_MOST_SPECTRA = 12


@dataclass(frozen=True, eq=False)
class ChartedLayer:
    name: str
    weights: int
    macs: int
    singular_values: Array | None
    break_even: int | None
    macs_after: int | None = None  # this and the rank are for a model that was rewritten
    rank: int | None = None
    precision: str | None = None


def layer_charts(layers: Sequence[ChartedLayer]) -> Iterator[Chart]:
    if costly := [layer for layer in layers if layer.macs]:
        yield _costs(costly)
    if decomposed := [layer for layer in layers if layer.singular_values is not None]:
        yield _spectra(decomposed)


def _costs(layers: Sequence[ChartedLayer]) -> Chart:
    shown = _largest(layers, _MOST_BARS, lambda layer: layer.macs)
    figure, (axes,) = panels(1, height=1.0 + 0.17 * len(shown))
    places = np.arange(len(shown))
    paired = any(layer.rank for layer in layers)
    bars = axes.barh(places, [layer.macs / 1e6 for layer in shown], color=GREY if paired else BLUE, label="before")
    axes.bar_label(bars, [_choice(layer) for layer in shown], padding=3, fontsize=7)
    if paired:
        axes.barh(places, [(layer.macs_after or 0) / 1e6 for layer in shown], height=0.5, color=BLUE, label="after")
        add_legend(figure, axes)
    axes.set_yticks(places, [fitted(layer.name, WIDTH / 3, 8) for layer in shown], fontsize=8)
    axes.set(xlabel="million multiply-accumulate operations (MACs) for one input", ylim=(len(shown) - 0.4, -0.6))
    return Chart(f"What each layer costs to run{_among(shown, layers)}", figure)


def _choice(layer: ChartedLayer) -> str:
    return ", ".join(filter(None, [f"rank {layer.rank}" if layer.rank else None, layer.precision]))


def _spectra(layers: Sequence[ChartedLayer]) -> Chart:
    shown = _largest(layers, _MOST_SPECTRA, lambda layer: layer.weights)
    columns = min(len(shown), 4)
    figure, plots = panels(len(shown), columns, height=2.1 if len(shown) > 2 else 3.2)
    for axes, layer in zip(plots, shown, strict=True):
        assert layer.singular_values is not None
        ranks = np.arange(1, len(layer.singular_values) + 1)
        axes.plot(ranks, layer.singular_values, color=BLUE, label="singular values")
        axes.axvline(layer.break_even or 0, color="grey", linestyle=":", label="break-even rank")
        if layer.rank:
            axes.axvline(layer.rank, color=ORANGE, label="chosen rank")
        axes.set_title(fitted(layer.name, WIDTH / columns - 0.55, 8), fontsize=8)
        axes.set_ylim(bottom=0)
    for axes in plots[-columns:]:
        axes.set_xlabel("rank")
    add_legend(figure, plots[0])
    explanation = "Compression drops the values beyond the rank, so a layer whose curve falls quickly loses little."
    return Chart(f"Singular values of the weights{_among(shown, layers)}", figure, explanation)


def _largest(layers: Sequence[ChartedLayer], most: int, size: Callable[[ChartedLayer], int]) -> list[ChartedLayer]:
    """The `most` largest, still in running order."""
    kept = set(sorted(layers, key=size, reverse=True)[:most])
    return [layer for layer in layers if layer in kept]


def _among(shown: Sequence[ChartedLayer], layers: Sequence[ChartedLayer]) -> str:
    return f" (the {len(shown)} largest of {len(layers)} layers)" if len(shown) < len(layers) else ""
