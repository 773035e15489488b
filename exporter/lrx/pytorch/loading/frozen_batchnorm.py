"""Exporting a frozen BatchNorm, which spells its arithmetic out, as the BatchNormalization node that it is.

torchvision, timm, transformers and Detectron each have such a class, so a layer is known by what it computes.
"""

from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F

from lrx.pytorch.torch_internals import NormBase

NO_EPSILON = 1e-30  # stands for 0, which batch_norm refuses
_TENSORS = ("running_mean", "running_var", "weight", "bias")


def expose_frozen_batchnorms(module: nn.Module) -> None:
    """Only the exporters see the change, so the file is still verified against the layer's own code."""
    for layer in module.modules():
        if _has_statistics(layer) and (eps := _epsilon(layer)) is not None:
            layer.register_forward_hook(partial(_when_exporting, eps), prepend=True)


def _has_statistics(layer: nn.Module) -> bool:
    if isinstance(layer, NormBase | torch.jit.ScriptModule):
        return False
    tensors = dict(layer.named_buffers(recurse=False, remove_duplicate=False))
    tensors |= layer.named_parameters(recurse=False, remove_duplicate=False)
    return all((tensor := tensors.get(name)) is not None and tensor.ndim == 1 for name in _TENSORS)


def _epsilon(layer: Any) -> float | None:
    """The epsilon with which batch_norm gives the layer's own outputs, if there is one."""
    deviations = torch.linspace(-3, 3, 8).reshape(2, 1, 2, 2)
    try:
        images = layer.running_mean[:, None, None] + deviations * (layer.running_var[:, None, None] + 1e-5).sqrt()
        with torch.no_grad():
            expected = layer.forward(images.clone())
            for eps in (getattr(layer, "eps", 1e-5), NO_EPSILON):
                if eps > 0 and torch.allclose(_batch_norm(layer, images, eps), expected, rtol=1e-4, atol=1e-4):
                    return float(eps)
    except Exception:  # it takes other inputs, so it is some other layer
        return None
    return None


def _batch_norm(layer: nn.Module, images: torch.Tensor, eps: float) -> torch.Tensor:
    mean, variance, weight, bias = (getattr(layer, name) for name in _TENSORS)
    result = F.batch_norm(images, mean, variance, weight, bias, training=False, eps=eps)
    for child in layer.children():  # timm's holds its activation
        result = child(result)
    return result


def _when_exporting(eps: float, layer: nn.Module, inputs: tuple[Any, ...], _: object) -> torch.Tensor | None:
    exporting = torch.jit.is_tracing() or torch.compiler.is_compiling()
    return _batch_norm(layer, inputs[0], eps) if exporting and len(inputs) == 1 and inputs[0].ndim == 4 else None
