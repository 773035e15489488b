"""Pictures of the inputs that the model is most and least certain about, and of the strangest."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lrx.api.sample import SampleResult
from lrx.cli.charts.figures import WIDTH, Chart
from lrx.cli.views.phrases import class_name, input_name
from lrx.core.tensors import Array
from lrx.mcbn.thumbnails import Example

_COLUMNS = 8
_MARGIN = 0.03  # of a picture's cell, on each side


def galleries(result: SampleResult) -> Iterator[Chart]:
    uncertainty = next(iter(result.uncertainty), "")
    half = len(result.examples) // 2
    if most := result.examples[:half]:
        yield _gallery("The most certain inputs", result, most, uncertainty)
    if least := result.examples[half:][::-1]:
        yield _gallery("The least certain inputs", result, least, uncertainty)
    if result.strangest:
        yield _gallery("The strangest inputs", result, result.strangest, "novelty")


def _gallery(title: str, result: SampleResult, examples: Sequence[Example], score: str) -> Chart:
    """The captions are text of the page, which wraps a name of any length, in any script."""
    with_maps = result.task == "segmentation" and result.arrays["entropy"].ndim == 3
    rows = 3 if with_maps else 1
    figure = Figure(figsize=(WIDTH, rows * WIDTH / _COLUMNS))
    figure.set_layout_engine("none")  # the cells are placed by hand, in line with the captions
    captions: list[tuple[str, ...]] = [()] * _COLUMNS
    for column, example in enumerate(examples[:_COLUMNS]):
        cells = [_cell(figure, row, rows, column) for row in range(rows)]
        _draw_input(cells[0], example.picture)
        if with_maps:
            probs = result.arrays["probs"][example.index]
            last_colour = max(len(probs) - 1, 19)
            cells[1].imshow(probs.argmax(axis=0), cmap="tab20", vmin=0, vmax=last_colour, interpolation="nearest")
            cells[2].imshow(result.arrays["entropy"][example.index], cmap="magma", vmin=0, vmax=np.log(len(probs)))
        captions[column] = tuple(_caption(result, example.index, score))
    explanation = "Under each input are its predicted classes, and then its entropy, which is bright where it is high."
    return Chart(title, figure, explanation if with_maps else "", tuple(captions))


def _cell(figure: Figure, row: int, rows: int, column: int) -> Axes:
    size = 1 - 2 * _MARGIN
    left = (column + _MARGIN) / _COLUMNS
    bottom = (rows - 1 - row + _MARGIN) / rows
    axes = figure.add_axes((left, bottom, size / _COLUMNS, size / rows))
    axes.set_axis_off()
    return axes


def _draw_input(axes: Axes, picture: Array) -> None:
    picture = picture.astype(np.float32)
    picture = (picture - picture.min()) / (np.ptp(picture) or 1)
    axes.imshow(picture if picture.shape[2] == 3 else picture[..., 0], cmap="gray")


def _caption(result: SampleResult, index: int, score: str) -> Iterator[str]:
    yield input_name(result.names[index])
    yield f"{score.replace('_', ' ')}: {result.scores[score][index]:.3g}"
    if result.task in ("classification", "binary"):
        yield f"predicted: {class_name(result.classes, int(result.arrays['probs'][index].argmax()))}"
        if result.labels is not None:
            yield f"label: {class_name(result.classes, int(result.labels[index]))}"
    if result.reasons and result.reasons[index]:
        yield "rejected"
