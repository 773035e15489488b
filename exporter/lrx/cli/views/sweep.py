"""The result of `lrx sweep`."""

from collections.abc import Iterator

from lrx.api.sweep import SweepResult, SweepRow
from lrx.cli import options
from lrx.cli.blocks import Block, columns, table
from lrx.cli.command import Invocation
from lrx.cli.views.metrics import accuracy, closeness
from lrx.cli.views.phrases import counted, next_command, some_of


def view(result: SweepResult) -> Iterator[Block]:
    fitted = "were fitted on --calib" if result.calibrated else "come from the weights alone (SVD)"
    yield f"These scores are for {counted(result.inputs, 'input')}, run on {result.device}. The new layers {fitted}."
    original = {"rank": "original", **columns(result.dense, "weights model_weights"), **accuracy(result.dense)}
    yield table([original, *map(_row, result.rows)])
    lowest = min(result.break_even.values())
    highest = max(result.break_even.values())
    ranks = f"is {lowest}" if lowest == highest else f"ranges from {lowest} to {highest}"
    layers = f"{'layer' if len(result.break_even) == 1 else 'layers'} {some_of(list(result.break_even))}"
    yield f"The break-even rank of {layers} {ranks}. Only a lower rank saves weights."
    if len(result.break_even) > 1:
        yield table(({"layer": name, "break_even": rank} for name, rank in result.break_even.items()), report_only=True)


def next_steps(result: SweepResult, invocation: Invocation) -> Iterator[str]:
    same = invocation.repeated(
        [options.LAYERS, options.CALIB, *options.PREPROCESSING, options.TEXT, options.IGNORE_LABEL]
    )
    yield next_command("rewrite", result.model, "--rank", "K", *same)


def _row(row: SweepRow) -> dict[str, object]:
    distances = closeness(row)
    distances.pop("max_error", None)  # the table has no room for every distance
    if row.kl is not None:
        distances.pop("relative_error", None)
    remark = None if row.shrinks else "no smaller"
    return {**columns(row, "rank weights model_weights"), **accuracy(row), **distances, "": remark}
