"""The result of `lrx rewrite`."""

from collections.abc import Callable, Iterator
from typing import Any

from lrx.api.rewrite_result import LayerChange, RewriteResult
from lrx.cli import options
from lrx.cli.blocks import Block, table
from lrx.cli.command import Invocation
from lrx.cli.views.metrics import accuracy, closeness
from lrx.cli.views.phrases import counted, joined, next_command, short
from lrx.cli.views.skipped import skipped_layers
from lrx.evaluate.compare import Comparison

_MOST_EXACT_ROWS = 7  # a longer table rounds its counts of weights


def view(result: RewriteResult) -> Iterator[Block]:
    paired = [layer for layer in result.layers if layer.rank]
    if paired:
        yield table(_change(layer, exact=len(paired) <= _MOST_EXACT_ROWS) for layer in paired)
    yield from skipped_layers("stayed uncompressed", {layer.name: layer.skipped for layer in result.layers})
    if paired:
        yield _totals(result)
    if result.held_out:
        yield (
            f"The new layers were fitted on {result.calibration_inputs:,} inputs of --calib. "
            f"These scores are for {result.held_out.inputs:,} others that were held out:"
        )
        yield from _comparison(result.held_out)
    if result.measured:
        yield f"These scores are for {counted(result.measured.inputs, 'input')} of --data, not used to fit or search:"
        yield from _comparison(result.measured)
    yield from skipped_layers("cannot be used for uncertainty", result.mcbn_skipped)
    if result.mcbn_layers:
        norms = counted(len(result.mcbn_layers), "BatchNorm layer")
        yield f"The means and variances of {norms} are inputs of the model."
    yield f"Wrote {joined(filter(None, [result.output, result.ranks]))}."


def next_steps(result: RewriteResult, invocation: Invocation) -> Iterator[str]:
    models = [result.output, "--against", result.model]
    preprocessing = invocation.repeated(options.PREPROCESSING)
    if result.measured:
        yield next_command("bench", *models, *invocation.repeated([options.DEVICE]))
    elif any(layer.rank for layer in result.layers):
        data = "DATA" if invocation.values["data"] is None else "OTHER_DATA"  # all of --data was fitted on
        yield next_command("check", *models, "--data", data, *preprocessing)
    elif result.mcbn_layers:
        yield next_command("record", result.output, "--data", "TRAINING_DATA", *preprocessing)


def _change(layer: LayerChange, exact: bool) -> dict[str, object]:
    count: Callable[[Any], str] = "{:,}".format if exact else short
    return {
        "layer": layer.name,
        "rank": layer.rank,
        "form": layer.form if len(layer.shape) > 2 else None,
        "weights": f"{count(layer.weights_before)} → {count(layer.weights_after)}",
        "macs": layer.macs_before and f"{short(layer.macs_before)} → {short(layer.macs_after)}",
        "relative_error": layer.relative_error,
    }


def _totals(result: RewriteResult) -> Block:
    totals = [
        ("weights", result.weights_before, result.weights_after),
        ("MACs", result.macs_before or 0, result.macs_after or 0),
        ("bytes", result.bytes_before, result.bytes_after),
    ]
    return table(
        {"whole model": name, "before": before, "after": after, "remaining %": 100 * after / before}
        for name, before, after in totals
        if before
    )


def _comparison(found: Comparison) -> Iterator[Block]:
    rows = [{"model": "rewritten", **accuracy(found.accuracy), **closeness(found.closeness)}]
    if original := accuracy(found.reference):
        rows.append({"model": "original", **original})
    yield table(rows)
    if found.loss:
        yield f"The drop is {found.loss}."
