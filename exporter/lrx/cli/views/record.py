"""The result of `lrx record`."""

from collections.abc import Iterator

from lrx.api.record import RecordResult
from lrx.cli import options
from lrx.cli.blocks import Block
from lrx.cli.command import Invocation
from lrx.cli.views.phrases import counted, joined, next_command

_MOST_OUTPUTS = 8  # of a regression, whose fitted values are listed


def view(result: RecordResult) -> Iterator[Block]:
    norms = counted(result.layers, "BatchNorm layer")
    batches = counted(result.draws, "batch", "batches")
    if result.layers:
        yield f"Wrote {result.output}, with the statistics of {norms} for {batches} of {result.batch_size} inputs."
    else:
        yield f"Wrote {result.output}. The model has no BatchNorm layer to sample, so use it with --method plain."
    if result.layers and not result.centred:
        yield "They are stored as measured, and not adjusted to the model's running statistics."
    if result.holdout:
        fitted = ["the scale of novelty"] if result.novelty else []
        fitted.append("the thresholds for --reject-rate")
        if result.temperature or result.noise:
            fitted.append("the bounds for --coverage")
        if result.temperature:
            fitted.append(f"a temperature of {result.temperature:.3f}")
        if result.noise:
            fitted.append(f"an observation noise of {_listed(result.noise)}")
        if result.spread and result.layers:
            fitted.append(f"a factor of {_listed(result.spread)} on the spread of the passes")
        yield f"The held-out data gave {joined(fitted)}."


def next_steps(result: RecordResult, invocation: Invocation) -> Iterator[str]:
    preprocessing = invocation.repeated(options.PREPROCESSING)
    method = [] if result.layers else ["--method", "plain"]
    yield next_command("sample", result.model, "--stats", result.output, "--data", "DATA", *method, *preprocessing)


def _listed(numbers: tuple[float, ...]) -> str:
    return " ".join(f"{number:.4g}" for number in numbers[:_MOST_OUTPUTS]) + " …" * (len(numbers) > _MOST_OUTPUTS)
