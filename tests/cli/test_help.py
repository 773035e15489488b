"""The declared options: their help, their page in the manual, and their way to the functions."""

import inspect
import re
import runpy
from dataclasses import fields, replace
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import lrx
from lrx.cli.command import Option
from lrx.cli.commands import COMMANDS, bench
from lrx.cli.main import app
from lrx.cli.options import JSON, REPORT
from lrx.cli.parser import add_command
from lrx.core.tasks import Task
from lrx.data.options import DataOptions

every_command = pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.name)


def test_the_manuals_page_of_options_is_current():
    generator = runpy.run_path(str(Path(__file__).parents[2] / "docs" / "generate_options.py"))
    stored = generator["PAGE"].read_text(encoding="utf-8")
    assert stored == generator["page"](), "Run `python docs/generate_options.py`."


@every_command
def test_the_help_has_examples_and_each_option_under_its_heading(command):
    printed = CliRunner().invoke(app, [command.name, "-h"]).stdout
    assert re.search(rf"^Examples?:\n  lrx {command.name} ", printed, re.MULTILINE)
    for heading, options in command.groups.items():
        section = printed.split(f"\n{heading}:\n")[1].split("\n\n")[0]
        assert re.findall(r"^  (?:-o, )?(--[\w-]+)", section, re.MULTILINE) == [option.name for option in options]


def test_the_help_lists_every_task_and_cuts_no_summary_short():
    printed = CliRunner().invoke(app, ["check", "--help"]).stdout
    assert ", ".join(Task) in " ".join(printed.split())
    listing = CliRunner().invoke(app, ["--help"]).stdout
    assert all(command.summary in listing for command in COMMANDS)


@every_command
def test_a_command_has_the_keywords_and_defaults_of_its_function(command):
    parameters = inspect.signature(getattr(lrx, command.name)).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.kind is not each.VAR_KEYWORD}
    if len(defaults) < len(parameters):
        defaults |= {field.name: field.default for field in fields(DataOptions)}
    options = [option for option in command.options if option not in (JSON, REPORT)]
    assert {option.keyword for option in options} | set(command.report_keywords) == set(defaults)
    for option in options:
        if option.default is not None:
            default = tuple(option.parse(option.default)) if option.parse else option.default
            assert default == defaults[option.keyword], option.name


def test_an_option_needs_only_its_declaration(monkeypatch):
    received = []
    monkeypatch.setitem(vars(lrx), "bench", lambda **keywords: received.append(keywords))
    groups = {**bench.COMMAND.groups, "New": [Option("--warm-up", int, "N", "Runs that are not timed.")]}
    program = typer.Typer()
    add_command(program, replace(bench.COMMAND, groups=groups))
    CliRunner().invoke(program, ["--warm-up", "3", "--batch-size", "2,4", "--json"], catch_exceptions=False)
    assert received == [{"warm_up": 3, "batch_sizes": [2, 4], "seconds": 2.0, "device": "auto"}]
