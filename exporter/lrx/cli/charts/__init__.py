"""The pictures of a report, drawn with matplotlib. A command's module has `charts(result)`."""

from collections.abc import Iterator
from importlib import import_module

from lrx.cli.charts.figures import Chart


def charts_of(command: str, result: object) -> Iterator[Chart]:
    return import_module(f"{__name__}.{command}").charts(result)
