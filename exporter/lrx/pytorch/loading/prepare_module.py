"""Getting a module into the state that it is exported in: unwrapped, evaluating, float32, on the CPU."""

import copy
from itertools import chain
from typing import Any

import torch
from torch import nn

from lrx.core.errors import LrxError, first_line
from lrx.pytorch.loading.frozen_batchnorm import expose_frozen_batchnorms
from lrx.pytorch.loading.saved_programs import refuse_training_trace
from lrx.pytorch.torch_internals import inside_compile


def class_name(module: nn.Module) -> str:
    """For TorchScript, the name of the class that it was made from."""
    return getattr(module, "original_name", type(module).__name__)


def unwrapped(module: nn.Module) -> nn.Module:
    """`module` without the DataParallel, DistributedDataParallel and torch.compile around it."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    inner = inside_compile(module)
    return module if inner is None else unwrapped(inner)


def private_copy(module: nn.Module) -> nn.Module:
    """A copy to prepare, so that the caller's module keeps its mode, device and precision."""
    _require_values(module)
    # Copied straight to the CPU. This also gets past weight_norm's computed weight, which deepcopy refuses.
    loose = (value for part in module.modules() for value in vars(part).values() if isinstance(value, torch.Tensor))
    try:
        memo: dict[int, Any] = {id(t): _on_cpu(t) for t in chain(module.parameters(), module.buffers(), loose)}
        memo |= {alias: memo[id(first)] for alias, first in _aliases(module).items()}
        return copy.deepcopy(module, memo)
    except Exception as error:
        raise LrxError(
            f"{type(module).__name__}: could not be copied ({first_line(error)}). "
            "Save its state dict, and export that with `arch`."
        ) from error


def _aliases(module: nn.Module) -> dict[int, nn.Parameter]:
    """For the id of each parameter, the first one with the same memory: `a.weight.data = b.weight.data` ties too."""
    first: dict[object, nn.Parameter] = {}
    return {
        id(p): first.setdefault((p.device, p.data_ptr(), p.dtype, p.shape, p.stride()), p)
        for p in module.parameters()
        if type(p) is nn.Parameter and p.layout is torch.strided and p.ndim > 1
    }


def _tie_aliases(module: nn.Module) -> None:
    aliases = _aliases(module)
    for part in module.modules():
        for name, parameter in list(part.named_parameters(recurse=False)):
            if aliases.get(id(parameter), parameter) is not parameter:
                setattr(part, name, aliases[id(parameter)])


def _on_cpu(tensor: torch.Tensor) -> torch.Tensor:
    copied = tensor.detach().to("cpu", copy=True)
    return nn.Parameter(copied, requires_grad=False) if isinstance(tensor, nn.Parameter) else copied


def prepare(module: nn.Module) -> tuple[str, ...]:
    """Change `module` in place, and say so if its precision changed."""
    _require_values(module)
    _prepare_parts(module)
    _tie_aliases(module)
    precisions = {str(p.dtype).removeprefix("torch.") for p in module.parameters() if p.is_floating_point()}
    module.cpu().float()
    module.eval()
    expose_frozen_batchnorms(module)
    others = " and ".join(sorted(precisions - {"float32"}))
    return (f"The weights were {others}; they are exported as float32.",) if others else ()


def _require_values(module: nn.Module) -> None:
    for name, tensor in chain(module.named_parameters(), module.named_buffers()):
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise LrxError(
                f"{class_name(module)}: {name} has no values: it is on the meta device, or in a lazy layer that has "
                "never run. Load the trained weights into the model first."
            )


def _prepare_parts(module: nn.Module) -> None:
    """Unwrap every part, and check those that are TorchScript."""
    if isinstance(module, torch.jit.ScriptModule):
        refuse_training_trace(module)
        return
    parts = module.named_modules(remove_duplicate=False)  # named_children() would skip a module's second name
    for name, child in [(name, part) for name, part in parts if name and "." not in name]:
        inner = unwrapped(child)
        if inner is not child:
            module.register_module(name, inner)
        _prepare_parts(inner)
