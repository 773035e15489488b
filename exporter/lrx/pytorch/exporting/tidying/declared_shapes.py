"""Declaring the exported graph's inputs and outputs."""

from collections.abc import Sequence

import onnx
import torch
from onnx import helper

from lrx.core.errors import LrxError
from lrx.pytorch.exporting.inputs.shape_plan import ShapePlan
from lrx.pytorch.exporting.tracing.exporters import ExportJob


def declare(graph: onnx.GraphProto, job: ExportJob) -> None:
    """Set the shapes from what PyTorch did. The exporters make up names for axes whose size they lose track of."""
    plan, declared = job.plan, {value.name: value for value in graph.input}
    for name, (key, tensor) in zip(job.inputs, plan.traced.items(), strict=True):
        if name not in declared:
            raise LrxError(f"the input '{key}' has no effect on the outputs. Leave it out of --example")
        _set_shape(declared[name], [plan.axis_names(key).get(index, n) for index, n in enumerate(tensor.shape)])
    for value, key in zip(graph.output, plan.references[0].outputs, strict=True):
        _set_shape(value, _output_shape(plan, key, value.name))


def _output_shape(plan: ShapePlan, key: str, name: str) -> list[int | str]:
    """An axis is a number if no trial changed it, and has an input axis's name if it followed that one."""
    rank = plan.references[0].outputs[key].ndim
    references = [reference for reference in plan.references if reference.outputs[key].ndim == rank]
    followed = {
        _sizes([reference.inputs[source] for reference in references], index): label
        for source in plan.traced
        for index, label in plan.axis_names(source).items()
    }
    histories = [_sizes([reference.outputs[key] for reference in references], index) for index in range(rank)]
    return [
        followed.get(sizes) or (sizes[0] if len(set(sizes)) == 1 else f"{name}_{index}")
        for index, sizes in enumerate(histories)
    ]


def _sizes(tensors: Sequence[torch.Tensor], axis: int) -> tuple[int, ...]:
    return tuple(tensor.shape[axis] for tensor in tensors)


def _set_shape(value: onnx.ValueInfoProto, shape: Sequence[int | str]) -> None:
    value.type.CopyFrom(helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))
