"""The result of `lrx bench`."""

from collections.abc import Iterator

from lrx.api.bench import BenchResult
from lrx.cli.blocks import Block, columns, table
from lrx.cli.command import Invocation


def view(result: BenchResult) -> Iterator[Block]:
    yield f"These times are for one batch, run on {result.device}:"
    yield table(
        columns(timing, "model batch_size p50_ms p90_ms p99_ms throughput speedup")
        | {"in 80% of rounds": timing.speedup_range and "{:.2f} to {:.2f}".format(*timing.speedup_range)}
        for timing in result.timings
    )


def next_steps(result: BenchResult, invocation: Invocation) -> Iterator[str]:
    yield from ()
