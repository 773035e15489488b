"""One self-contained HTML page for a result."""

import base64
import io
import shlex
import warnings
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from lrx.cli.blocks import printable
from lrx.cli.charts import charts_of
from lrx.cli.charts.figures import STYLE
from lrx.cli.command import Invocation
from lrx.cli.views import views_of
from lrx.core.files import atomic


def write_report(result: Any, invocation: Invocation, path: Path) -> None:
    command = invocation.command
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script that the font lacks
        charts = [(chart, _png(chart.figure)) for chart in charts_of(command.name, result)]
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("lrx.cli", "."),
        autoescape=True,
        trim_blocks=True,
        finalize=lambda value: printable(str(value)),
    )
    page = templates.get_template("report.html").render(
        command=command.name,
        command_line=shlex.join(["lrx", command.name, *invocation.words]),
        model=result.model,
        data=invocation.given([option for option in command.options if option.metavar == "DATA"]),
        version=version("lrx"),
        blocks=list(views_of(command.name).view(result)),
        charts=charts,
    )
    with atomic(path) as staged:
        staged.write_text(page, encoding="utf-8")


def _png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150)
    return base64.b64encode(buffer.getvalue()).decode()
