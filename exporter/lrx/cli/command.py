"""How a command and its options are declared.

The command NAME calls `lrx.NAME`, and each option reaches that function as the keyword of the same name, so
`--max-drop` is `max_drop=`. Its result is shown by `views/NAME.py` and drawn for a report by `charts/NAME.py`.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Option:
    name: str  # "--max-drop", or "MODEL" for a positional argument
    kind: Any  # str, int, float, Path, bool for a switch, or list[str] for an option that may be repeated
    metavar: str | None  # what stands for the value in the help
    help: str
    default: object = None  # None leaves the choice to the function
    required: bool = False
    short: str | None = None
    parse: Callable[[Any], object] | None = None  # for a text that holds a list or JSON; its ValueError is shown
    passed_as: str | None = None  # the function's keyword, where it differs from the name

    @property
    def keyword(self) -> str:
        return self.passed_as or self.name.removeprefix("--").replace("-", "_").lower()


def switch(name: str, help_text: str) -> Option:
    """An option that takes no value."""
    return Option(name, bool, None, help_text, default=False)


@dataclass(frozen=True)
class Command:
    name: str
    summary: str
    description: str
    examples: Sequence[str]
    model: Option  # the positional argument
    groups: Mapping[str, Sequence[Option]]  # the options, under their headings in the help
    report_keywords: Mapping[str, object] = field(default_factory=dict)  # ask the function for what the charts need

    @property
    def options(self) -> list[Option]:
        return [self.model, *(option for group in self.groups.values() for option in group)]


@dataclass(frozen=True)
class Invocation:
    """One run of a command, as the user typed it."""

    command: Command
    words: Sequence[str]  # what followed the command's name
    values: Mapping[str, Any]  # by keyword, for every option of the command

    def given(self, options: Sequence[Option]) -> list[tuple[Option, Any]]:
        """Those of `options` that the user set to something other than the default, with their values."""
        found = [(option, self.values.get(option.keyword)) for option in options]
        return [(option, value) for option, value in found if value not in (None, option.default, [], ())]

    def repeated(self, options: Sequence[Option]) -> list[object]:
        """The words that give another command the same values for `options`."""
        words: list[object] = []
        for option, value in self.given(options):
            for each in value if isinstance(value, list | tuple) else [value]:
                words += [option.name, each]
        return words
