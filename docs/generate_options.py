"""Writes options.md from the declarations in lrx.cli.commands. Run it after changing an option or its help."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from lrx.cli.command import Command, Option
from lrx.cli.commands import COMMANDS

PAGE = Path(__file__).with_name("options.md")
_INTRODUCTION = """# Options

`lrx COMMAND --help` prints the same text. Each command lists its own options here, and the
[shared ones](#shared-options) follow once, at the end. The [glossary](glossary.md) explains the terms.
This page is written by `python docs/generate_options.py`."""
_LITERAL = re.compile(r"`[^`]*`|(--[a-z][a-z-]*|(?<!\w)'[^']*'(?!\w))")  # code as it is, then options and quoted values


def page() -> str:
    users = defaultdict(list)  # the commands that take each option
    for command in COMMANDS:
        for option in command.options:
            users[option].append(command.name)
    shared = defaultdict(list)  # the options that each set of commands shares
    for option, names in users.items():
        if len(names) > 1:
            shared[tuple(names)].append(option)
    parts = [_INTRODUCTION]
    for command in COMMANDS:
        parts += _section(command, [option for option in command.options if len(users[option]) == 1])
    rows = [f"{_row(option)} {_commands(names)} |" for names, options in shared.items() for option in options]
    parts += ["## Shared options", "\n".join(["| Option | Meaning | Commands |", "|---|---|---|", *rows])]
    return "\n\n".join(parts) + "\n"


def _section(command: Command, options: Sequence[Option]) -> Iterator[str]:
    yield f"## {command.name}"
    yield "\n".join(["```sh", *command.examples, "```"])
    yield _markdown(f"{command.summary} {command.description}")
    if options:
        yield "\n".join(["| Option | Meaning |", "|---|---|", *map(_row, options)])


def _row(option: Option) -> str:
    usage = " ".join(filter(None, [option.short and f"{option.short},", option.name, option.metavar]))
    meaning = _markdown(option.help)
    if option.required:
        meaning += " Required."
    elif option.default is not None and option.kind is not bool:
        meaning += f" Default: `{option.default}`."
    return f"| `{usage}` | {meaning} |"


def _commands(names: Sequence[str]) -> str:
    others = [command.name for command in COMMANDS if command.name not in names]
    if len(others) >= len(names):
        return ", ".join(names)
    return f"all but {', '.join(others)}" if others else "all"


def _markdown(text: str) -> str:
    return _LITERAL.sub(lambda match: f"`{match[1]}`" if match[1] else match[0], text).replace("|", "\\|")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
