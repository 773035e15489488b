"""Wrapping a model for the tracer, so that the trace holds for every input and on every device."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from lrx.pytorch.exporting.tracing.value_branches import ValueGuard
from lrx.pytorch.flat_model import FlatModel

PREFIX = "flat.model."  # of the model's own tensors, in the names that the tracer gives


def traceable(model: FlatModel, inputs: tuple[torch.Tensor, ...]) -> nn.Module:
    """The exporter's tracer cannot call into TorchScript. torch.jit.trace can, and keeps the branches there."""
    guarded = _Guarded(model)
    if any(isinstance(part, torch.jit.ScriptModule) for part in model.modules()):
        return torch.jit.trace(guarded, inputs, check_trace=False)
    return guarded


class _Guarded(nn.Module):
    def __init__(self, flat: FlatModel) -> None:
        super().__init__()
        self.flat = flat
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        with _PortableCalls(), ValueGuard(tensors):
            return self.flat(*tensors)


class _PortableCalls(TorchFunctionMode):
    """Spells out the calls whose direct translation would be wrong at some batch size or on some device."""

    def __torch_function__(
        self, func: Any, types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in (torch.squeeze, torch.Tensor.squeeze) and len(args) == 1 and not kwargs:
            # Only the axes that it drops in the example, so that a batch of one is spared.
            return args[0].reshape([size for size in args[0].shape if size != 1])
        if func is F.batch_norm and args[1] is None:
            return _standardized(args[0], kwargs["weight"], kwargs["bias"], kwargs["eps"])
        return func(*args, **kwargs)


def _standardized(x: torch.Tensor, weight: torch.Tensor | None, bias: torch.Tensor | None, eps: float) -> torch.Tensor:
    """A batch_norm without stored statistics, as in weight standardisation. CUDA refuses the ONNX form of it."""
    axes = [0, *range(2, x.ndim)]
    channels = (-1, *[1] * (x.ndim - 2))
    centred = x - x.mean(axes, keepdim=True)
    result = centred / ((centred * centred).mean(axes, keepdim=True) + eps).sqrt()
    result = result if weight is None else result * weight.reshape(channels)
    return result if bias is None else result + bias.reshape(channels)
