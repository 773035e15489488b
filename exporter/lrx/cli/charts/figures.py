"""What all charts share: their size, their colours, and labels that fit."""

import math
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from lrx.cli.blocks import printable

WIDTH = 9.0  # inches
BLUE = "#1f6fb4"  # for the model that the report is about
GREY = "#b4bcc4"  # for what it is compared with
ORANGE = "#d9620f"
STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a layer's name is never a formula
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}


@dataclass(frozen=True)
class Chart:
    title: str
    figure: Figure
    explanation: str = ""
    captions: tuple[tuple[str, ...], ...] = ()  # lines of text under each of the figure's equal columns


def panels(count: int, columns: int | None = None, height: float = 3.2) -> tuple[Figure, list[Axes]]:
    """A figure of `count` plots, in rows that are `height` inches tall."""
    columns = columns or count
    rows = math.ceil(count / columns)
    figure = Figure(figsize=(WIDTH, rows * height))
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(count)]


def add_legend(figure: Figure, axes: Axes, columns: int = 3) -> None:
    """Put the legend of `axes` above the plots, where it hides nothing."""
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper right", ncols=columns)


def fitted(name: str, inches: float, font_size: float) -> str:
    """`name`, with as much cut from its middle as makes it fit the width."""
    font = FontProperties(size=font_size)
    name = printable(name)
    label = name
    kept = len(name)
    while kept > 3 and (width := text_to_path.get_text_width_height_descent(label, font, False)[0] / 72) > inches:
        kept = max(min(kept - 1, int(kept * inches / width)), 3)
        label = f"{name[: kept // 3]}…{name[kept // 3 - kept :]}"
    return label
