"""The result of `lrx rewrite`."""

from collections.abc import Callable, Iterator
from typing import Any

from lrx.api.rewrite_result import LayerChange, RewriteResult
from lrx.cli import options
from lrx.cli.blocks import Block, table
from lrx.cli.command import Invocation
from lrx.cli.views.metrics import accuracy, closeness, each_output
from lrx.cli.views.phrases import counted, joined, next_command, short
from lrx.cli.views.skipped import skipped_layers
from lrx.evaluate.compare import Comparison
from lrx.rewriting.search import Candidate

_MOST_EXACT_ROWS = 7  # a longer table rounds its counts of weights


def view(result: RewriteResult) -> Iterator[Block]:
    changed = [layer for layer in result.layers if layer.rank or layer.precision]
    if changed:
        yield table(_change(layer, exact=len(changed) <= _MOST_EXACT_ROWS) for layer in changed)
    yield from skipped_layers("stayed uncompressed", {layer.name: layer.skipped for layer in result.layers})
    yield from skipped_layers(f"stayed above {result.precision}", {x.name: x.kept_higher for x in result.layers})
    if result.frontier:
        yield from _frontier(result)
    if _is_compressed(result):
        yield _totals(result)
        yield from _scores(result)
        yield from _speed(result)
    yield from skipped_layers("cannot be used for uncertainty", result.mcbn_skipped)
    if result.mcbn_layers:
        norms = counted(len(result.mcbn_layers), "BatchNorm layer")
        yield f"The means and variances of {norms} are inputs of the model."
    if result.raw_input:
        yield f"The preprocessing is in the graph, which takes {result.raw_input}."
    yield f"Wrote {joined(filter(None, [result.output, result.ranks]))}."


def next_steps(result: RewriteResult, invocation: Invocation) -> Iterator[str]:
    models = [result.output, "--against", result.model]
    reading = invocation.repeated([*options.PREPROCESSING, options.TEXT, options.IGNORE_LABEL])
    if result.measured and not result.raw_input:
        meant_for = "cuda" if _needs_a_gpu(result) else "cpu" if result.precision == "int8" else None
        device = ["--device", meant_for] if meant_for else invocation.repeated([options.DEVICE])
        yield next_command("bench", *models, *device)
    elif _is_compressed(result) or result.raw_input:
        all_fitted_on = invocation.values["data"] is not None and not result.measured
        data = "OTHER_DATA" if all_fitted_on else "DATA"
        yield next_command("check", *models, "--data", data, *reading)
    elif result.mcbn_layers:
        yield next_command("record", result.output, "--data", "TRAINING_DATA", *reading)


def _is_compressed(result: RewriteResult) -> bool:
    return result.precision is not None or any(layer.rank for layer in result.layers)


def _needs_a_gpu(result: RewriteResult) -> bool:
    """Whether layers compute in float16, though they were run on a CPU."""
    return result.device == "cpu" and any("fp16" in (layer.precision or "").split(" + ") for layer in result.layers)


def _change(layer: LayerChange, exact: bool) -> dict[str, object]:
    def counts(before: int, after: int | None, count: Callable[[Any], str]) -> str:
        return f"{count(before)} → {count(after)}" if layer.rank else count(before)

    return {
        "layer": layer.name,
        "rank": layer.rank,
        "form": layer.form if len(layer.shape) > 2 else None,
        "precision": layer.precision,
        "weights": counts(layer.weights_before, layer.weights_after, "{:,}".format if exact else short),
        "macs": counts(layer.macs_before, layer.macs_after, short) if layer.macs_before else None,
        "relative_error": layer.relative_error,
    }


def _frontier(result: RewriteResult) -> Iterator[Block]:
    kept = "layers' time %" if result.optimize == "speed" else "weights %"
    yield f"The search tried {counted(len(result.frontier), 'model')}. Drops are in {result.frontier[0].drop.unit}:"
    yield table(
        {
            "model": number,
            "pairs": "no" if each.fraction is None else "yes",
            kept: each.fraction and 100 * each.fraction,
            "drop": each.drop.value,
            "95% interval": f"{each.drop.low:.2f} to {each.drop.high:.2f}",
            "speedup": each.speedup.value,
            "bytes": each.bytes,
            "outcome": each.set_aside or outcome(each),
        }
        for number, each in enumerate(result.frontier, start=1)
    )


def outcome(candidate: Candidate) -> str:
    return "chosen" if candidate.chosen else "passed" if candidate.passed and not candidate.set_aside else "failed"


def _scores(result: RewriteResult) -> Iterator[Block]:
    if result.held_out:
        subject = "The new layers were fitted" if any(x.rank for x in result.layers) else "The model was calibrated"
        yield (
            f"{subject} on {result.calibration_inputs:,} inputs of --calib. "
            f"These scores are for {result.held_out.inputs:,} others that were held out:"
        )
        yield from _comparison(result.held_out, with_drop=not result.confirmed_drop)
    if result.measured:
        yield f"These scores are for {counted(result.measured.inputs, 'input')} of --data, not used to fit or search:"
        yield from _comparison(result.measured, with_drop=not result.confirmed_drop)
    if result.confirmed_drop:
        yield (
            f"On inputs that the search did not see, the drop is {result.confirmed_drop}. "
            f"The limit was {result.max_drop:g}."
        )
    if not (result.held_out or result.measured):
        yield "Its accuracy and speed were not measured, since neither --calib nor --data was given."


def _speed(result: RewriteResult) -> Iterator[Block]:
    if result.speedup:
        yield f"The speed-up is {result.speedup}, on {result.device} with batches of {result.speedup.batch_size:,}."
    if _needs_a_gpu(result):
        yield "Only a GPU is faster in float16. The scores include its rounding, which lrx reproduced on the CPU."


def _totals(result: RewriteResult) -> Block:
    totals = [
        ("weights", result.weights_before, result.weights_after),
        ("MACs", result.macs_before or 0, result.macs_after or 0),
        ("bytes", result.bytes_before, result.bytes_after),
    ]
    return table(
        {"whole model": name, "before": before, "after": after, "remaining %": 100 * after / before}
        for name, before, after in totals
        if before and (name == "bytes" or any(layer.rank for layer in result.layers))
    )


def _comparison(found: Comparison, *, with_drop: bool) -> Iterator[Block]:
    rows = [{"model": "rewritten", **accuracy(found.accuracy), **closeness(found.closeness)}]
    if original := accuracy(found.reference):
        rows.append({"model": "original", **original})
    yield table(rows)
    yield from each_output(found.outputs)
    if found.loss and with_drop:
        yield f"The drop is {found.loss}."
