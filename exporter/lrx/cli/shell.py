"""What happens around every command: shared options, progress, errors, and showing the result."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from pathlib import Path
from typing import Any

import typer

from lrx.cli import options
from lrx.core.cpus import limit_library_threads
from lrx.core.errors import LrxError, QualityError, memory_failure
from lrx.core.files import all_or_none, writable

Command = Callable[..., object]


def shell(shared: Mapping[str, Any] | None = None) -> Callable[[Command], Callable[..., None]]:
    """Make a command of a function that returns a result.

    The `shared` options are added to it, and reach it through its `**` parameter.
    """

    def decorate(function: Command) -> Callable[..., None]:
        @wraps(function)
        def command(*, as_json: bool, **arguments: Any) -> None:
            raise typer.Exit(_run(function, arguments, as_json))

        own = [p for p in inspect.signature(function).parameters.values() if p.kind is not p.VAR_KEYWORD]
        added = [_parameter(name, kind, None) for name, kind in (shared or {}).items()]
        parameters = [*own, *added, _parameter("as_json", options.Json, False)]
        command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in parameters}
        return command

    return decorate


def _parameter(name: str, annotation: Any, default: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def _run(function: Command, arguments: dict[str, Any], as_json: bool) -> int:
    from lrx.cli import terminal

    try:
        for name in arguments.keys() & {"mean", "std"}:
            arguments[name] = options.listed(arguments[name], float, f"--{name}")
        report = _report_path(arguments)
        limit_library_threads()
        with terminal.reporting(), all_or_none():
            result = function(**arguments)
            if report:
                from lrx.cli.report import write_report

                write_report(result, report)
        terminal.show(result, as_json)
        if report:
            terminal.say(f"Wrote {report}.")
    except Exception as error:
        problem = memory_failure(error) or error
        if not isinstance(problem, LrxError | OSError):
            raise
        terminal.say(f"error: {problem}")
        return 1 if isinstance(problem, QualityError) else 2
    return 0 if getattr(result, "passed", True) else 1


def _report_path(arguments: dict[str, Any]) -> Path | None:
    report = arguments.get("report")
    if report is None:
        return None
    others = [value for name, value in arguments.items() if name != "report" and isinstance(value, Path)]
    if report.suffix.lower() not in (".html", ".htm") or report.resolve() in map(Path.resolve, others):
        raise LrxError(f"--report {report}: expected a name of its own that ends in .html.")
    return writable(report, others)
