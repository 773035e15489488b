"""Declaring the exported graph's inputs and outputs."""

from collections.abc import Sequence

import torch

from lrx.core.errors import LrxError
from lrx.graph.editor import GraphEditor
from lrx.graph.model import Model
from lrx.pytorch.exporting.inputs.shape_plan import ShapePlan
from lrx.pytorch.exporting.tracing.exporters import ExportJob


def with_declared_shapes(model: Model, job: ExportJob) -> Model:
    """Set the shapes from what PyTorch did. The exporters make up names for axes whose size they lose track of."""
    editor = GraphEditor(model)
    dtypes = {spec.name: spec.dtype for spec in (*model.inputs, *model.outputs)}
    for name, (key, tensor) in zip(job.inputs, job.plan.traced.items(), strict=True):
        if name not in dtypes:
            raise LrxError(f"the input '{key}' has no effect on the outputs. Leave it out of --example")
        shape = [job.plan.axis_names(key).get(index, size) for index, size in enumerate(tensor.shape)]
        editor.tensor(name).to_variable(dtypes[name], shape)
    for output, key in zip(editor.graph.outputs, job.plan.references[0].outputs, strict=True):
        output.to_variable(dtypes[output.name], _output_shape(job.plan, key, output.name))
    return editor.finish(keep_shapes=False)  # inner shapes may hold the example's sizes


def _output_shape(plan: ShapePlan, key: str, name: str) -> list[int | str]:
    """An axis is a number if no reference run changed it, and has an input axis's name if it followed that one."""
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
