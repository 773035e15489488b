"""The result of `lrx bundle`."""

from collections.abc import Iterator

from lrx.api.bundle import BundleResult
from lrx.cli.blocks import Block
from lrx.cli.command import Invocation
from lrx.cli.views.phrases import passes_phrase, short, signature


def view(result: BundleResult) -> Iterator[Block]:
    passes = passes_phrase(result.passes, result.precision)
    temperature = "" if result.temperature is None else f" at temperature {result.temperature:.3f}"
    yield f"Wrote {result.output} ({short(result.bytes)}B), which runs {passes} ({result.method} method){temperature}."
    yield signature(result.inputs, result.outputs)


def next_steps(result: BundleResult, invocation: Invocation) -> Iterator[str]:
    inputs = "raw" if result.raw_input else "preprocessed"
    yield f"It runs without lrx: load it in ONNX Runtime, and give it {inputs} inputs."
