"""The result of `lrx inspect`."""

from collections.abc import Iterator

from lrx.api.inspect import InspectResult
from lrx.cli.blocks import Block, columns, table
from lrx.cli.command import Invocation
from lrx.cli.views.phrases import counted, next_command, short, signature
from lrx.cli.views.skipped import skipped_layers

_BUNDLE_OUTPUTS = {"entropy", "model_std"}


def view(result: InspectResult) -> Iterator[Block]:
    norms = counted(len(result.batchnorms), "BatchNorm layer")
    yield f"{result.model} has {result.weights:,} weights and {norms}, and its size is {short(result.bytes)}B."
    yield signature(result.inputs, result.outputs)
    if result.macs is not None:
        yield f"One input costs {result.macs:,} multiply-accumulate operations (MACs)."
    if result.layers:
        shown = f"op shape {'' if _all_float32(result) else 'precision'} weights macs break_even"
        yield table({"layer": x.name} | columns(x, shown) for x in result.layers)
    if any(layer.break_even for layer in result.layers):
        yield "Compressing a layer saves weights only at a rank below its break-even rank."
    yield from skipped_layers("cannot be compressed", {layer.name: layer.obstacle for layer in result.layers})
    if result.batchnorms:
        yield table(
            {"BatchNorm": norm.name, "channels": norm.channels, "statistics": "inputs" if norm.exposed else "stored"}
            for norm in result.batchnorms
        )
    yield from skipped_layers("cannot be used for uncertainty", {x.name: x.obstacle for x in result.batchnorms})


def next_steps(result: InspectResult, invocation: Invocation) -> Iterator[str]:
    if any(output.split()[0] in _BUNDLE_OUTPUTS for output in result.outputs):
        yield next_command("bench", result.model)
    elif any(norm.exposed for norm in result.batchnorms):
        yield next_command("record", result.model, "--data", "TRAINING_DATA")
    elif _is_compressed(result):
        yield next_command("check", result.model, "--against", "ORIGINAL.onnx", "--data", "DATA")
    elif any(layer.break_even for layer in result.layers):
        yield next_command("rewrite", result.model, "--params", 0.5, "--calib", "DATA")


def _all_float32(result: InspectResult) -> bool:
    return all(layer.precision in ("fp32", None) for layer in result.layers)


def _is_compressed(result: InspectResult) -> bool:
    """Whether it is quantised, or holds a low-rank pair, whose halves are named LAYER.first and LAYER.second."""
    if any((layer.precision or "").startswith("int") for layer in result.layers):
        return True
    names = {layer.name for layer in result.layers}
    return any(name.removesuffix(".first") + ".second" in names for name in names if name.endswith(".first"))
