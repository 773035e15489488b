"""The shapes that a model is traced with, and the runs in PyTorch that the export must then reproduce."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch

from lrx.core.errors import LrxError, first_line
from lrx.pytorch.flat_model import FlatModel, Tensors

BatchAxes = Mapping[str, int | None]  # an input -> the axis that counts its rows, or None if all rows share it

TRACED_BATCH = 2  # a size of 1 would be taken for a constant


@dataclass(frozen=True)
class Axis:
    """An axis after the batch that some inputs share, such as the length of ids and mask."""

    index: int
    size: int
    inputs: tuple[str, ...]
    name: str


@dataclass(frozen=True)
class ReferenceRun:
    """A batch, and what PyTorch gives for it."""

    inputs: Tensors
    outputs: Tensors

    def __str__(self) -> str:
        return _shapes(self.inputs)


@dataclass(frozen=True)
class ShapePlan:
    """The inputs to trace, the axes to leave free, and the runs that the result must reproduce."""

    traced: Tensors
    references: tuple[ReferenceRun, ...]
    fixed_batch: int | None
    batch_axes: BatchAxes
    free: tuple[Axis, ...] = ()

    def axis_names(self, name: str) -> dict[int, str]:
        batch_axis = self.batch_axes[name]
        batch = {} if self.fixed_batch or batch_axis is None else {batch_axis: "batch"}
        return batch | {axis.index: axis.name for axis in self.free if name in axis.inputs}


def fixed_sizes(model: FlatModel, inputs: Tensors, batch_axes: BatchAxes, fixed_batch: int | None) -> ShapePlan:
    """The plan in which at most the batch is free: tried at two batch sizes other than the traced one."""
    rows = partial(resized_batch, inputs, batch_axes)
    traced = rows(fixed_batch or TRACED_BATCH)
    if fixed_batch:
        return ShapePlan(traced, (reference_run(model, rows(fixed_batch, first_row=1)),), fixed_batch, batch_axes)
    three = reference_run(model, rows(3))
    # Some models cannot take one row, such as those that squeeze() and then name an axis.
    other = try_reference_run(model, rows(1, first_row=1)) or reference_run(model, rows(4))
    return ShapePlan(traced, (three, other), None, batch_axes)


def with_free(model: FlatModel, plan: ShapePlan, axes: Sequence[Axis]) -> ShapePlan:
    """`plan` with those of `axes` free along which PyTorch takes other sizes."""
    batch = plan.fixed_batch or TRACED_BATCH
    found = {axis: _other_sizes(model, plan.traced, batch, axis) for axis in axes}
    free = tuple(axis for axis, references in found.items() if references)
    references = tuple(reference for axis in free for reference in found[axis])
    return replace(plan, references=plan.references + references, free=free)


def axes_of(inputs: Tensors, batch_axes: BatchAxes) -> list[Axis]:
    """Every axis after a leading batch. Inputs of the same size along one are taken to vary together."""
    groups: dict[tuple[int, int], list[str]] = {}
    for name, tensor in inputs.items():
        for index in range(1, tensor.ndim) if batch_axes[name] == 0 else ():
            groups.setdefault((index, tensor.shape[index]), []).append(name)
    axes: list[Axis] = []
    for (index, size), names in groups.items():
        label = _label(inputs[names[0]], index)
        taken = any(axis.name == label for axis in axes)
        axes.append(Axis(index, size, tuple(names), f"{names[0]}_{label}" if taken else label))
    return axes


def may_vary(axis: Axis, inputs: Tensors) -> bool:
    """Whether the axis could be a length or an image's side, rather than features or channels."""
    tensors = [inputs[name] for name in axis.inputs]
    channels = axis.index == 1 and all(tensor.ndim > 3 for tensor in tensors)
    return not channels and any(tensor.ndim > 2 or not tensor.is_floating_point() for tensor in tensors)


def reference_run(model: FlatModel, inputs: Tensors) -> ReferenceRun:
    try:
        outputs = model.run(inputs)
    except LrxError:
        raise
    except Exception as error:
        raise LrxError(
            f"The model fails in PyTorch on {_shapes(inputs)} ({first_line(error)}). "
            "Check --input-shape (without the batch axis) or --example (batch first, preprocessed). "
            "For a model that takes one batch size only, add --fixed-batch N."
        ) from error
    if broken := [name for name, tensor in outputs.items() if tensor.isnan().any()]:
        raise LrxError(
            f"The model's {broken[0]} is NaN in PyTorch on {_shapes(inputs)}. "
            "Check its weights, or give real inputs with --example INPUTS.npz."
        )
    return ReferenceRun(inputs, outputs)


def try_reference_run(model: FlatModel, inputs: Tensors) -> ReferenceRun | None:
    try:
        return reference_run(model, inputs)
    except LrxError:
        return None


def _other_sizes(model: FlatModel, inputs: Tensors, batch: int, axis: Axis) -> list[ReferenceRun]:
    """A far size, and a near one that takes other branches where a forward pads or rounds."""
    references = []
    for sizes in ((axis.size * 2, axis.size // 2), (axis.size + 3, axis.size - 1)):
        tried = (try_reference_run(model, _resized_axis(inputs, axis, size)) for size in sizes if size > 1)
        # A view(-1, n) takes any size too, by inventing rows.
        kept = (
            reference
            for reference in tried
            if reference and next(iter(reference.outputs.values())).shape[:1] == (batch,)
        )
        if reference := next(kept, None):
            references.append(reference)
    return references


def take_rows(inputs: Tensors, batch_axes: BatchAxes, rows: torch.Tensor) -> Tensors:
    """These rows of each input, counting round and round."""
    return {
        name: tensor if (axis := batch_axes[name]) is None else tensor.index_select(axis, rows % tensor.shape[axis])
        for name, tensor in inputs.items()
    }


def resized_batch(inputs: Tensors, batch_axes: BatchAxes, batch: int, first_row: int = 0) -> Tensors:
    """`inputs` cut or repeated to size. Repeated rows of floats are scaled, so that mixing rows up would show."""
    rows = torch.arange(first_row, first_row + batch)
    resized = take_rows(inputs, batch_axes, rows)
    for name, axis in batch_axes.items():
        if axis is not None and inputs[name].is_floating_point():
            by_row = resized[name].movedim(axis, 0)
            repeated = rows >= inputs[name].shape[axis]
            by_row[repeated] *= torch.empty_like(by_row[repeated]).uniform_(0.5, 1)
    return resized


def _resized_axis(inputs: Tensors, axis: Axis, size: int) -> Tensors:
    positions = torch.arange(size) % axis.size
    return inputs | {name: inputs[name].index_select(axis.index, positions) for name in axis.inputs}


def _label(tensor: torch.Tensor, index: int) -> str:
    if tensor.ndim > 3:
        return {1: "width", 2: "height", 3: "depth"}.get(tensor.ndim - index, "channels") if index > 1 else "channels"
    return "sequence" if index == 1 else "length"


def _shapes(inputs: Tensors) -> str:
    return ", ".join(f"{name} {str(t.dtype).removeprefix('torch.')} {list(t.shape)}" for name, t in inputs.items())
