"""One self-contained HTML page for a result."""

import base64
import io
import warnings
from pathlib import Path
from typing import Any

import jinja2
import matplotlib
from matplotlib.figure import Figure

from lrx.cli.charts import STYLE, charts
from lrx.cli.command import Invocation
from lrx.cli.views import views_of
from lrx.core.files import atomic


def write_report(result: Any, invocation: Invocation, path: Path) -> None:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a name in a script that the font lacks
        pictures = [(caption, _png(figure)) for caption, figure in charts(result)]
    templates = jinja2.Environment(loader=jinja2.PackageLoader("lrx.cli", "."), autoescape=True, trim_blocks=True)
    page = templates.get_template("report.html").render(
        command=type(result).__name__.removesuffix("Result").lower(),
        model=result.model.name,
        blocks=list(views_of(invocation.command.name).view(result)),
        pictures=pictures,
    )
    with atomic(path) as staged:
        staged.write_text(page, encoding="utf-8", errors="backslashreplace")


def _png(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=150)
    return base64.b64encode(buffer.getvalue()).decode()
