"""PyTorch's two exporters, each made to keep every BatchNorm.

The tracer is several times faster and takes TorchScript; torch.export knows more operators and keeps sizes symbolic.
"""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any
from unittest.mock import patch

import onnx
import torch
from onnx import numpy_helper
from torch import nn

from lrx.pytorch.exporting.inputs.shape_plan import ShapePlan
from lrx.pytorch.exporting.tracing.traceable_model import PREFIX, traceable
from lrx.pytorch.flat_model import FlatModel
from lrx.pytorch.isolation import muted_stderr
from lrx.pytorch.loading.torch_model import TorchModel

OPSET = 20


@dataclass(frozen=True)
class ExportJob:
    source: TorchModel
    model: FlatModel
    plan: ShapePlan
    inputs: Sequence[str]  # the names in the file
    outputs: Sequence[str]


@dataclass(frozen=True)
class TracedGraph:
    proto: onnx.ModelProto
    owners: dict[str, list[str]]  # an initializer -> the PyTorch names of that tensor: several if it is tied


def exporters_for(source: TorchModel) -> list[Callable[[ExportJob], TracedGraph]]:
    """The exporters that take `source`, fastest first."""
    if source.program is not None:
        return [export_with_torch_export]
    return (
        [export_with_tracer]
        if isinstance(source.module, torch.jit.ScriptModule)
        else [export_with_tracer, export_with_torch_export]
    )


def export_with_tracer(job: ExportJob) -> TracedGraph:
    """The graph is exported with its weights as inputs, so that they are copied once and its size has no limit."""
    axes = {new: job.plan.axis_names(old) for new, old in zip(job.inputs, job.plan.traced, strict=True)}
    inputs = tuple(tensor.clone() for tensor in job.plan.traced.values())
    file: Any = io.BytesIO()
    # On failure the tracer logs its whole graph from C++, past sys.stdout, and no option turns that off.
    with muted_stderr(), patch.object(torch._C, "_jit_onnx_log"), torch.no_grad():
        torch.onnx.export(
            traceable(job.model, inputs),
            inputs,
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
    _attach_weights(proto.graph, job)
    return TracedGraph(proto, _owners(job.source.module, PREFIX))


def export_with_torch_export(job: ExportJob) -> TracedGraph:
    free = torch.export.Dim.DYNAMIC
    shapes = tuple(dict.fromkeys(job.plan.axis_names(name), free) for name in job.plan.traced)
    program = job.source.program
    with muted_stderr(), torch.no_grad():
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
        return TracedGraph(exported.model_proto, {name: [name] for name in (*program.state_dict, *program.constants)})
    return TracedGraph(exported.model_proto, _owners(job.source.module, "model."))


def _attach_weights(graph: onnx.GraphProto, job: ExportJob) -> None:
    for value in [value for value in graph.input if value.name not in job.inputs]:
        tensor = attrgetter(value.name.removeprefix(PREFIX))(job.source.module)
        # append() would serialise the tensor and parse it again.
        graph.initializer.add().CopyFrom(numpy_helper.from_array(tensor.detach().numpy(), value.name))
        graph.input.remove(value)


def _owners(module: nn.Module, prefix: str) -> dict[str, list[str]]:
    named = [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
    aliases: dict[int, list[str]] = {}
    for name, tensor in named:
        aliases.setdefault(id(tensor), []).append(name)
    return {prefix + name: aliases[id(tensor)] for name, tensor in named}
