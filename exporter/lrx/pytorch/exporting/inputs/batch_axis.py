"""Where each input has its batch axis, and whether the rows of a batch are answered apart from one another."""

from collections.abc import Iterator, Mapping
from itertools import islice, product

import torch
from torch import nn

from lrx.core.errors import LrxError
from lrx.pytorch.exporting.inputs.shape_plan import BatchAxes, ShapePlan, take_rows, try_reference_run
from lrx.pytorch.flat_model import FlatModel, Tensors
from lrx.pytorch.torch_internals import BatchNormBase

_MOST_LAYOUTS = 256
_ROUNDING = 1e-4  # of an output's largest magnitude


def batch_size(shapes: Mapping[str, tuple[int, ...]]) -> int:
    """The length of the first input that is not a single number."""
    size = next((shape[0] for shape in shapes.values() if shape), None)
    if size is None:
        raise LrxError("--example: holds single numbers only. The first input needs a batch axis.")
    return size


def layouts(shapes: Mapping[str, tuple[int, ...]]) -> Iterator[BatchAxes]:
    """The places where the batch could be, likeliest first.

    The first input has it first. A recurrent state has it further in, and a sample rate has none.
    """
    size = batch_size(shapes)
    leader = next(name for name, shape in shapes.items() if shape)
    choices = [
        [0] if name == leader else [*(axis for axis, length in enumerate(shape) if length == size), None]
        for name, shape in shapes.items()
    ]
    for axes in islice(product(*choices), _MOST_LAYOUTS):
        yield dict(zip(shapes, axes, strict=True))


def require_independent_rows(model: FlatModel, plan: ShapePlan, architecture: str) -> None:
    """Refuse a model whose answer to one input changes with the others: no score of it would mean anything."""
    norms = [name for name, layer in model.model.named_modules() if _uses_batch_statistics(layer)]
    if plan.fixed_batch and not norms:
        return
    output = _mixed_output(model, plan)
    if norms and (output is not None or _rows_are_alike(plan)):
        raise LrxError(
            f"{architecture}: the BatchNorm '{norms[0]}' uses no running statistics, so each answer depends on the "
            "rest of the batch. Build it with track_running_stats=True, let it follow eval(), and fill its statistics "
            "with torch.optim.swa_utils.update_bn."
        )
    if output is None:
        return
    raise LrxError(
        f"{architecture}: its {output} for one input changes with the rest of the batch. Look for a layer without "
        "batch_first=True, a normalisation without running statistics, or a reduction over axis 0. "
        "If the whole batch is meant as one input, add --fixed-batch N."
    )


def _uses_batch_statistics(layer: nn.Module) -> bool:
    return isinstance(layer, BatchNormBase) and (layer.training or layer.running_mean is None)


def _rows_are_alike(plan: ShapePlan) -> bool:
    """An example of one row of integers can only be repeated, and then no mixing shows."""
    batches = [plan.traced[name].movedim(axis, 0) for name, axis in plan.batch_axes.items() if axis is not None]
    return all(len(rows) > 1 and bool((rows == rows[0]).all()) for rows in batches)


def _mixed_output(model: FlatModel, plan: ShapePlan) -> str | None:
    """An output whose middle row changes when the other inputs become copies of the middle one."""
    reference = plan.references[0]
    size = plan.fixed_batch or batch_size({name: tuple(tensor.shape) for name, tensor in reference.inputs.items()})
    row = size // 2
    copies = try_reference_run(model, take_rows(reference.inputs, plan.batch_axes, torch.full((size,), row)))
    if copies is None:
        return None
    for name, output in _row_wise(plan, size).items():
        if _differ(output[row], copies.outputs[name][row]):
            is_random = _differ(output, model.run(reference.inputs)[name])  # which has a message of its own
            return None if is_random else name
    return None


def _row_wise(plan: ShapePlan, size: int) -> Tensors:
    """The outputs with one row for each input. A matrix of similarities between the inputs is not one of them."""
    return {
        name: output
        for name, output in plan.references[0].outputs.items()
        if output.shape[:1] == (size,)
        and all(other.outputs[name].shape[1:] in (output.shape[1:], ()) for other in plan.references[1:2])
    }


def _differ(ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    if ours.shape != theirs.shape or not ours.numel():
        return False
    scale = float(ours.double().nan_to_num(posinf=0, neginf=0).abs().max())
    return not torch.allclose(ours.double(), theirs.double(), rtol=0, atol=_ROUNDING * scale + 1e-6)
