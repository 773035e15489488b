"""PyTorch's two exporters, each made to keep every BatchNorm.

The tracer is several times faster and takes TorchScript; torch.export knows more operators and keeps sizes symbolic.
"""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import onnx
import torch
from torch import nn

from lrx.graph.editor import GraphEditor
from lrx.graph.model import Model
from lrx.pytorch.exporting.inputs.shape_plan import ShapePlan
from lrx.pytorch.exporting.tidying.layer_names import Owners
from lrx.pytorch.exporting.tidying.weights import store
from lrx.pytorch.exporting.tracing.traceable_model import PREFIX, traceable
from lrx.pytorch.flat_model import FlatModel
from lrx.pytorch.isolation import muted_stderr
from lrx.pytorch.loading.hubs.torchvision_detectors import is_detector
from lrx.pytorch.loading.torch_model import TorchModel
from lrx.pytorch.torch_internals import tracer_log_muted

OPSET = 20
_OWNER_PREFIX = "model."  # of the names that torch.export gives to the tensors of a FlatModel


@dataclass(frozen=True)
class ExportJob:
    """A model, and one choice of the shapes to export it with."""

    source: TorchModel
    model: FlatModel
    plan: ShapePlan
    inputs: Sequence[str]  # the names in the file
    outputs: Sequence[str]


@dataclass(frozen=True)
class TracedGraph:
    model: Model
    owners: Owners


Exporter = Callable[[ExportJob], TracedGraph]


def exporters_for(source: TorchModel) -> list[Exporter]:
    """The exporters that take `source`, fastest first."""
    if source.program is not None:
        return [export_with_torch_export]
    if isinstance(source.module, torch.jit.ScriptModule) or is_detector(source.module):
        return [export_with_tracer]
    return [export_with_tracer, export_with_torch_export]


def export_with_tracer(job: ExportJob) -> TracedGraph:
    """The graph is exported with its weights as inputs, so that they are not copied and its size has no limit."""
    axes = {new: job.plan.axis_names(old) for new, old in zip(job.inputs, job.plan.traced, strict=True)}
    inputs = tuple(tensor.clone() for tensor in job.plan.traced.values())
    file: Any = io.BytesIO()
    with muted_stderr(), tracer_log_muted(), torch.no_grad():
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
    model = _with_weights(Model(onnx.load_model_from_string(file.getvalue()), {}), job)
    return TracedGraph(model, _owners(job.source.module))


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
    model = Model.from_proto(exported.model_proto)
    if program:
        return TracedGraph(model, {name: [name] for name in (*program.state_dict, *program.constants)})
    return TracedGraph(model, _owners(job.source.module))


def _with_weights(model: Model, job: ExportJob) -> Model:
    """Turn the inputs that stand for weights into initializers, which share the module's memory."""
    editor = GraphEditor(model)
    weights = [tensor for tensor in editor.graph.inputs if tensor.name not in job.inputs]
    editor.graph.inputs = [tensor for tensor in editor.graph.inputs if tensor.name in job.inputs]
    for tensor in weights:
        path = tensor.name.removeprefix(PREFIX)
        tensor.name = _OWNER_PREFIX + path
        store(tensor, attrgetter(path)(job.source.module).detach().numpy())
    return editor.finish()


def _owners(module: nn.Module) -> Owners:
    named = [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
    aliases: dict[int, list[str]] = {}
    for name, tensor in named:
        aliases.setdefault(id(tensor), []).append(name)
    return {_OWNER_PREFIX + name: aliases[id(tensor)] for name, tensor in named}
