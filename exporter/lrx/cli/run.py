"""Runs a command: calls its function, shows the result, and turns an error into a message and an exit status."""

from pathlib import Path
from typing import Any

import lrx
from lrx.cli.command import Invocation
from lrx.cli.options import JSON, REPORT
from lrx.core.cpus import limit_library_threads
from lrx.core.errors import LrxError, QualityError, memory_failure
from lrx.core.files import all_or_none, writable


def run(invocation: Invocation) -> int:
    """The exit status: 0 for success, 1 for a model that is not good enough, and 2 for bad input."""
    from lrx.cli import progress, terminal

    try:
        keywords = _keywords(invocation)
        report = _report_path(invocation)
        limit_library_threads()
        with terminal.showing_notes(), progress.showing_progress(), all_or_none():
            result = getattr(lrx, invocation.command.name)(**keywords)
            if report:
                from lrx.cli.report import write_report

                write_report(result, invocation, report)
        if invocation.values[JSON.keyword]:
            terminal.show_json(result)
        else:
            terminal.show(result, invocation)
        if report:
            terminal.say(f"Wrote {report}.")
    except Exception as error:
        problem = memory_failure(error) or error
        if not isinstance(problem, LrxError | OSError):
            raise
        terminal.say(f"error: {problem}")
        return 1 if isinstance(problem, QualityError) else 2
    return 0 if getattr(result, "passed", True) else 1


def _keywords(invocation: Invocation) -> dict[str, Any]:
    """The arguments of the command's function."""
    command = invocation.command
    keywords = dict(command.report_keywords) if invocation.given([REPORT]) else {}
    for option in command.options:
        value = invocation.values[option.keyword]
        if value is None or option in (JSON, REPORT):
            continue
        try:
            keywords[option.keyword] = option.parse(value) if option.parse else value
        except ValueError as error:
            raise LrxError(f"{option.name} {value}: {error}.") from None
    return keywords


def _report_path(invocation: Invocation) -> Path | None:
    report = invocation.values.get(REPORT.keyword)
    if report is None:
        return None
    others = [value for name, value in invocation.values.items() if name != REPORT.keyword and isinstance(value, Path)]
    if report.suffix.lower() not in (".html", ".htm") or report.resolve() in map(Path.resolve, others):
        raise LrxError(f"--report {report}: expected a name of its own that ends in .html.")
    return writable(report, others)
