"""Calling a model with a row of tensors, and getting named tensors back."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from lrx.core.errors import LrxError

Tensors = dict[str, torch.Tensor]


def parameters(module: nn.Module) -> dict[str, bool]:
    """The names that `forward` takes, each with whether it is required."""
    if isinstance(module, torch.jit.ScriptModule):
        method: Any = module.forward
        return {argument.name: not argument.has_default_value() for argument in method.schema.arguments[1:]}
    named = [p for p in inspect.signature(module.forward).parameters.values() if "VAR" not in p.kind.name]
    return {parameter.name: parameter.default is parameter.empty for parameter in named}


class FlatModel(nn.Module):
    """`model` as a function from a row of tensors to a row of tensors. Inputs go by name where they can.

    The output that is named as `first` comes ahead of the others.
    """

    def __init__(self, model: nn.Module, inputs: Sequence[str], first: str | None = None) -> None:
        super().__init__()
        self.first = first
        self.model = model
        self.training = False
        known = list(parameters(model))
        in_order = known[: len(inputs)] == list(inputs)
        self.keywords = tuple(inputs) if set(inputs) <= set(known) and not in_order else ()

    def named(self, *tensors: torch.Tensor) -> Tensors:
        result = self.model(**dict(zip(self.keywords, tensors, strict=True))) if self.keywords else self.model(*tensors)
        leaves = list(_leaves(result, ()))
        if not leaves:
            raise LrxError(f"The model returned a {type(result).__name__} with no tensor in it.")
        outputs = {_output_name(path, len(leaves)): tensor for path, tensor in leaves}
        return {self.first: outputs[self.first]} | outputs if self.first in outputs else outputs

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.named(*tensors).values())

    def run(self, inputs: Tensors) -> Tensors:
        """PyTorch's outputs. The inputs are copied, because a forward may write into them."""
        with torch.no_grad():
            return self.named(*(tensor.clone() for tensor in inputs.values()))


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], torch.Tensor]]:
    if isinstance(value, torch.Tensor):
        yield path, value
    for key, child in _children(value).items():
        yield from _leaves(child, (*path, str(key)))


def _children(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, tuple | list):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return {field.name: getattr(value, field.name) for field in fields}


def _output_name(path: tuple[str, ...], count: int) -> str:
    if path and not path[0].isdigit():
        return "_".join(path)
    return "output" if count == 1 else "_".join(("output", *path))


@contextmanager
def reproducible(seed: int) -> Iterator[None]:
    """Seeded apart from the caller's generator, and without the fused attention kernels, which have no ONNX form."""
    fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed % 2**64)
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(fused)
