"""Which device `rewrite` runs and times the model on. That is the one that the result is meant for."""

from dataclasses import replace

from lrx.core.errors import LrxError
from lrx.core.progress import note
from lrx.evaluate.eval_model import context_for
from lrx.graph.model import Model
from lrx.rewriting.options import Precision, RewriteOptions
from lrx.runtime.context import Context
from lrx.runtime.devices import Device

_INT8_ON_CUDA = (
    "On CUDA, ONNX Runtime computes int8 layers in float32 with extra kernels, so only TensorRT gains from them. "
    "For a GPU, use --precision fp16."
)


def require_suitable_device(options: RewriteOptions, device: str) -> None:
    if options.precision is Precision.INT8 and device.lower().startswith("cuda"):
        raise LrxError(
            f"--precision int8 --device {device}: the model would be slower there. {_INT8_ON_CUDA} "
            "For a CPU, leave out --device."
        )


def rewriting_context(
    model: Model, options: RewriteOptions, device: str, batch_size: int | None, seed: int, *, runs: bool
) -> Context:
    """With `auto`, only the linear algebra may use a GPU if the result is int8, or if the model never `runs`."""
    int8 = options.precision is Precision.INT8
    if device.lower() != "auto" or (runs and not int8):
        return context_for(model, device, batch_size, seed)
    if int8:
        note(f"Running on the CPU, which int8 is for. {_INT8_ON_CUDA}")
    return replace(context_for(model, "cpu", batch_size, seed), algebra_device=Device("cuda"))
