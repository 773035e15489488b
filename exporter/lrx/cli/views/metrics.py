"""The columns of scores. They are whichever fields `Accuracy` and `Closeness` have."""

from collections.abc import Iterator, Sequence
from dataclasses import fields

from lrx.cli.blocks import Block, columns, table
from lrx.evaluate.output_errors import OutputError
from lrx.evaluate.scores import Accuracy, Closeness


def accuracy(result: Accuracy) -> dict[str, float]:
    return _measured(result, Accuracy)


def closeness(result: Closeness) -> dict[str, float]:
    return _measured(result, Closeness)


def each_output(errors: Sequence[OutputError]) -> Iterator[Block]:
    if len(errors) > 1:
        yield table({"output": error.name, **columns(error, "max_error relative_error")} for error in errors)


def _measured(result: object, kind: type) -> dict[str, float]:
    values = {field.name: getattr(result, field.name) for field in fields(kind)}
    return {name: value for name, value in values.items() if isinstance(value, int | float)}
