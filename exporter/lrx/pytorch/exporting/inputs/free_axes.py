"""Choosing which axes to leave free, and what to fall back on if the export does not hold for them."""

from collections.abc import Sequence

from lrx.core.errors import LrxError
from lrx.pytorch.exporting.inputs.examples import Example
from lrx.pytorch.exporting.inputs.shape_plan import ShapePlan, axes_of, fixed_sizes, may_vary, with_free
from lrx.pytorch.flat_model import FlatModel
from lrx.pytorch.loading.saved_programs import input_sizes
from lrx.pytorch.loading.torch_model import TorchModel


def shape_plans(
    source: TorchModel, model: FlatModel, example: Example, free_axes: Sequence[int] | None, fixed_batch: int | None
) -> list[ShapePlan]:
    """Free sizes that nobody asked for are given up if the graph does not hold for them; requested ones never are."""
    if source.program is not None:
        return [_as_archived(source, model, example, free_axes, fixed_batch)]
    fixed = fixed_sizes(model, example.inputs, example.batch_axes, fixed_batch)
    if free_axes is not None:
        return [_as_requested(model, fixed, free_axes)]
    axes = axes_of(example.inputs, example.batch_axes)
    axes = [axis for axis in axes if example.flexible and may_vary(axis, example.inputs)]
    freed = with_free(model, fixed, axes)
    return [freed, fixed] if freed.free else [fixed]


def _as_requested(model: FlatModel, fixed: ShapePlan, indices: Sequence[int]) -> ShapePlan:
    plan = with_free(model, fixed, [axis for axis in axes_of(fixed.traced, fixed.batch_axes) if axis.index in indices])
    if refused := sorted(set(indices) - {0} - {axis.index for axis in plan.free}):
        raise LrxError(
            f"--free-axes {refused[0]}: the model takes no other size along that axis of {fixed.references[0]} "
            "(the batch is axis 0)."
        )
    return plan


def _as_archived(
    source: TorchModel, model: FlatModel, example: Example, free_axes: Sequence[int] | None, fixed_batch: int | None
) -> ShapePlan:
    """A torch.export archive has settled which axes are free."""
    assert source.program is not None
    archived = input_sizes(source.program)
    if free_axes is not None or len(archived) != len(example.inputs) or not any(archived):
        raise LrxError(
            "A torch.export archive keeps the input shapes that it was saved with: "
            f"{', '.join(str(list(shape)) for shape in archived)}. "
            "lrx needs a batch axis, and cannot free others. Export the module or its state dict instead."
        )
    sizes = dict(zip(example.inputs, archived, strict=True))
    axes = axes_of(example.inputs, example.batch_axes)
    free = [axis for axis in axes if sizes[axis.inputs[0]][axis.index] is None]
    batch = fixed_batch or next(shape[0] for shape in archived if shape)
    return with_free(model, fixed_sizes(model, example.inputs, example.batch_axes, batch), free)
