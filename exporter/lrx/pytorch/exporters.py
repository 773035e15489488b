"""PyTorch's two exporters, each made to keep every BatchNorm.

The tracer is several times faster and takes TorchScript; torch.export knows more operators and keeps sizes symbolic.
"""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import onnx
import torch
from onnx import numpy_helper
from torch import nn
from torch.overrides import TorchFunctionMode

from lrx.core.errors import LrxError
from lrx.pytorch.branches import ValueGuard
from lrx.pytorch.forward import Flat
from lrx.pytorch.quiet import silent
from lrx.pytorch.source import Source
from lrx.pytorch.trials import Plan

OPSET = 20


@dataclass(frozen=True)
class Job:
    source: Source
    model: Flat
    plan: Plan
    inputs: Sequence[str]  # the names in the file
    outputs: Sequence[str]


@dataclass(frozen=True)
class Exported:
    proto: onnx.ModelProto
    owners: dict[str, list[str]]  # an initializer -> the PyTorch names of that tensor: several if it is tied


def exporters_for(source: Source) -> list[Callable[[Job], Exported]]:
    """The exporters that take `source`, fastest first."""
    if source.program is not None:
        return [by_program]
    return [by_tracing] if isinstance(source.module, torch.jit.ScriptModule) else [by_tracing, by_program]


def by_tracing(job: Job) -> Exported:
    """The graph is exported with its weights as inputs, so that they are copied once and its size has no limit."""
    scripted = isinstance(job.source.module, torch.jit.ScriptModule)
    module = job.source.module if scripted else _Guarded(job.model)
    axes = {new: job.plan.axis_names(old) for new, old in zip(job.inputs, job.plan.traced, strict=True)}
    file: Any = io.BytesIO()
    with silent(), torch.no_grad():
        torch.onnx.export(
            module,
            tuple(tensor.clone() for tensor in job.plan.traced.values()),
            file,
            dynamo=False,
            opset_version=OPSET,
            input_names=list(job.inputs),
            output_names=list(job.outputs),
            dynamic_axes=axes,
            export_params=False,
            keep_initializers_as_inputs=True,  # or equal tensors are merged
            do_constant_folding=False,  # or BatchNorm is folded into its Conv
        )
    proto = onnx.load_model_from_string(file.getvalue())
    prefix = "" if scripted else "flat.model."
    _attach_weights(proto.graph, job, prefix)
    return _checked(proto, _owners(job.source.module, prefix))


def by_program(job: Job) -> Exported:
    free = torch.export.Dim.DYNAMIC
    shapes = tuple(dict.fromkeys(job.plan.axis_names(name), free) for name in job.plan.traced)
    program = job.source.program
    with silent(), torch.no_grad():
        exported = torch.onnx.export(
            program or job.model,
            () if program else tuple(tensor.clone() for tensor in job.plan.traced.values()),
            dynamo=True,
            opset_version=OPSET,
            input_names=list(job.inputs),
            output_names=list(job.outputs),
            dynamic_shapes=None if program else (shapes,),
            optimize=False,  # or BatchNorm is folded into its Conv
            verbose=False,
        )
    assert exported is not None
    if program:
        return _checked(exported.model_proto, {name: [name] for name in (*program.state_dict, *program.constants)})
    return _checked(exported.model_proto, _owners(job.source.module, "model."))


class _Guarded(nn.Module):
    def __init__(self, flat: Flat) -> None:
        super().__init__()
        self.flat = flat
        self.training = False

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        with _KeepBatch(), ValueGuard(tensors):
            return self.flat.forward(*tensors)


class _KeepBatch(TorchFunctionMode):
    """A bare squeeze() drops the axes that it drops in the example, and so spares a batch of one."""

    def __torch_function__(
        self, func: Any, types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in (torch.squeeze, torch.Tensor.squeeze) and len(args) == 1 and not kwargs:
            kept = [size for size in args[0].shape if size != 1]
            return args[0].reshape(kept)
        return func(*args, **kwargs or {})


def _attach_weights(graph: onnx.GraphProto, job: Job, prefix: str) -> None:
    for index, value in reversed(list(enumerate(graph.input))):
        if value.name not in job.inputs:
            tensor: Any = job.source.module
            for part in value.name.removeprefix(prefix).split("."):
                tensor = getattr(tensor, part)
            graph.initializer.append(numpy_helper.from_array(tensor.detach().numpy(), value.name))
            del graph.input[index]
    graph.initializer.reverse()


def _owners(module: nn.Module, prefix: str) -> dict[str, list[str]]:
    named = [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
    aliases: dict[int, list[str]] = {}
    for name, tensor in named:
        aliases.setdefault(id(tensor), []).append(name)
    return {prefix + name: aliases[id(tensor)] for name, tensor in named}


def _checked(proto: onnx.ModelProto, owners: dict[str, list[str]]) -> Exported:
    """A failed conversion of the opset only warns."""
    if (found := opset_of(proto)) != OPSET:
        raise LrxError(f"the exporter wrote opset {found} instead of {OPSET}")
    return Exported(proto, owners)


def opset_of(proto: onnx.ModelProto) -> int:
    return next(entry.version for entry in proto.opset_import if entry.domain in ("", "ai.onnx"))
