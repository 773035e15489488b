"""The result of `lrx check`."""

from collections.abc import Iterator
from typing import Any

from lrx.api.check import CheckResult
from lrx.cli import options
from lrx.cli.blocks import Block, table
from lrx.cli.command import Invocation
from lrx.cli.views.metrics import accuracy, closeness, each_output
from lrx.cli.views.phrases import counted, next_command
from lrx.core.drop import Drop


def view(result: CheckResult) -> Iterator[Block]:
    yield f"These scores are for {counted(result.inputs, 'input')}, run in {result.precision} on {result.device}:"
    rows = [{"model": result.model, **accuracy(result), **closeness(result)}]
    if result.reference and (reference := accuracy(result.reference)):
        rows.append({"model": result.against, **reference})
    yield table(rows)
    yield from each_output(result.outputs)
    if by_class := class_rows(result):
        yield table(by_class)
    if result.drop is not None and result.drop_interval and result.drop_unit:
        yield f"The drop is {Drop(result.drop, *result.drop_interval, result.drop_unit)}."
    if result.max_drop is None or result.drop is None:
        return
    if result.passed:
        yield f"Passed: the drop is within the limit of {result.max_drop:g}."
    elif result.drop > result.max_drop:
        yield f"FAILED: the drop is above the limit of {result.max_drop:g}."
    else:
        yield f"FAILED: these inputs are too few to rule out a drop far above {result.max_drop:g}. Give more data."


def class_rows(result: CheckResult) -> list[dict[str, Any]]:
    """The IoU of each class that the masks or the predictions show."""
    ours = result.class_iou or ()
    theirs = (result.reference and result.reference.class_iou) or [None] * len(ours)
    names = result.classes if result.classes and len(result.classes) == len(ours) else map(str, range(len(ours)))
    rows = zip(names, ours, theirs, strict=True)
    return [
        {"class": name, "iou": iou, "reference_iou": other} for name, iou, other in rows if (iou, other) != (None, None)
    ]


def next_steps(result: CheckResult, invocation: Invocation) -> Iterator[str]:
    if result.against is None or not result.passed or result.against.resolve() == result.model.resolve():
        return
    models = [result.model, "--against", result.against]
    if invocation.values["data"] is None:
        yield next_command("check", *models, "--data", "DATA")
    else:
        yield next_command("bench", *models, *invocation.repeated([options.DEVICE]))
