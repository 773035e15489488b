"""Hands a declared command to Typer, which parses the command line and prints the help."""

import inspect
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from lrx.cli.command import Command, Invocation, Option
from lrx.cli.run import run

_WORDS = "lrx.words"  # the key under which Typer's context keeps what was typed


def add_command(app: typer.Typer, command: Command) -> None:
    class Parser(TyperCommand):
        def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
            ctx.meta[_WORDS] = tuple(args)
            return super().parse_args(ctx, args)

        def format_options(self, ctx: Any, formatter: Any) -> None:
            _write_help(command, {each.name: each.get_help_record(ctx) for each in self.params}, formatter)

    def callback(context: typer.Context, **values: Any) -> None:
        raise typer.Exit(run(Invocation(command, context.meta[_WORDS], values)))

    # Typer learns a command's options from the signature of its function.
    context = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
    parameters = [context, *map(_parameter, command.options)]
    callback.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    callback.__annotations__ = {each.name: each.annotation for each in parameters}
    help_text = f"{command.summary}\n\n{command.description}"
    app.command(command.name, cls=Parser, help=help_text, short_help=command.summary)(callback)


def _parameter(option: Option) -> inspect.Parameter:
    if option.name.startswith("--"):
        names = [option.name, option.short] if option.short else [option.name]
        declaration = typer.Option(*names, help=option.help, metavar=option.metavar)
    else:
        declaration = typer.Argument(metavar=option.name)
    return inspect.Parameter(
        option.keyword,
        inspect.Parameter.KEYWORD_ONLY,
        annotation=Annotated[option.kind, declaration],
        default=inspect.Parameter.empty if option.required else option.default,
    )


def _write_help(command: Command, rows: dict[Any, Any], formatter: Any) -> None:
    """The examples, and then the options under their headings. `rows` has each option's usage and help, by keyword."""
    with formatter.section("Examples" if len(command.examples) > 1 else "Example"):
        for example in command.examples:
            formatter.write(f"  {example}\n")  # not wrapped, so that it can be copied
    with formatter.section("Argument"):
        formatter.write_dl([(command.model.name, command.model.help)])
    for heading, options in command.groups.items():
        with formatter.section(heading):
            formatter.write_dl([rows[option.keyword] for option in options])
