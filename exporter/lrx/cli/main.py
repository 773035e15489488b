"""The `lrx` program: its list of commands, and the set-up of the process."""

import gc
import signal
import sys
from typing import Annotated

import typer

from lrx.cli.commands import COMMANDS
from lrx.cli.parser import add_command
from lrx.cli.streams import guard_streams

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
for command in COMMANDS:
    add_command(app, command)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that staged files are removed
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a job outlives its terminal, and still writes its files
    guard_streams()
    gc.set_threshold(50_000)  # the default spends a tenth of a short command on walking freshly imported modules
    try:
        app()
    finally:
        gc.freeze()  # or the last collection would walk all of PyTorch, for half a second


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"lrx {version('lrx')}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
def _lrx(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_version)] = False,
) -> None:
    """Export a PyTorch model to ONNX, make it smaller and faster, and add uncertainty estimates, without retraining.

    \b
    To compress a model:  export, rewrite, check, bench
    To add uncertainty:   export, record, sample, bundle

    `lrx COMMAND --help` gives a command's options and an example.
    """
