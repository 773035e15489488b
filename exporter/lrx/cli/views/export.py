"""The result of `lrx export`."""

from collections.abc import Iterator

from lrx.api.export import ExportResult
from lrx.cli.blocks import Block
from lrx.cli.command import Invocation
from lrx.cli.views.phrases import counted, next_command, signature


def view(result: ExportResult) -> Iterator[Block]:
    yield from result.assumptions
    norms = counted(result.batchnorms, "BatchNorm layer")
    yield f"Wrote {result.output}, which has {result.weights:,} weights and {norms} (ONNX opset {result.opset})."
    yield signature(result.inputs, result.outputs)
    yield f"Its outputs differ from PyTorch's by at most {result.max_error:.1e}."


def next_steps(result: ExportResult, invocation: Invocation) -> Iterator[str]:
    yield next_command("inspect", result.output)
