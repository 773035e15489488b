"""The inputs that a model is exported with: the user's own, or random ones of a given or inferred shape."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from lrx.core.errors import LrxError, first_line
from lrx.core.tasks import Task
from lrx.pytorch.exporting.inputs.batch_axis import batch_size, layouts
from lrx.pytorch.exporting.inputs.infer_shape import infer_shape, random_input
from lrx.pytorch.exporting.inputs.shape_plan import BatchAxes, resized_batch, try_reference_run
from lrx.pytorch.flat_model import FlatModel, Tensors, parameters
from lrx.pytorch.loading.torch_model import TorchModel

Arrays = dict[str, Any]  # NumPy arrays or tensors, of any length

_ROWS = 8
_OUTPUT = re.compile(r"output(_\w+)?")


@dataclass(frozen=True)
class InputOptions:
    """What the user said about the model's inputs and outputs."""

    example: Any
    shape: Sequence[int] | None
    free_axes: Sequence[int] | None
    fixed_batch: int | None
    output_name: str | None = None  # of the output to put first
    task: Task | None = None


@dataclass(frozen=True)
class Example:
    inputs: Tensors  # in the order of the call
    outputs: Arrays = field(default_factory=dict)  # what the user says the model answers, for all of the rows given
    flexible: bool = False  # whether to free the sizes that the model does not fix
    assumptions: tuple[str, ...] = ()
    rows_given: int = 0  # of which `inputs` holds the first few
    found_axes: BatchAxes = field(default_factory=dict)

    @property
    def batch_axes(self) -> BatchAxes:
        """The batch comes first unless it was found elsewhere."""
        return {name: self.found_axes.get(name, 0) for name in self.inputs}


def choose_example(
    source: TorchModel, arrays: Any, shape: Sequence[int] | None, fixed_batch: int | None = None
) -> Example:
    """`arrays` is an array, a row of them or a mapping, if the user gave any."""
    if arrays is not None:
        return _from_arrays(source.module, named_arrays(arrays), fixed_batch)
    if source.example is not None and (shape is None or source.program is not None):
        ignored = (
            ()
            if shape is None
            else ("Ignored --input-shape: a torch.export archive keeps the input shapes that it was saved with.",)
        )
        return replace(_first_rows(source.module, dict(source.example), fixed_batch), assumptions=ignored)
    if len(required := [name for name, needed in parameters(source.module).items() if needed]) > 1:
        raise LrxError(
            f"{source.architecture} takes several inputs ({', '.join(required)}). "
            "Save a batch of each under those names with numpy.savez, and add --example INPUTS.npz."
        )
    if shape is not None:
        return Example({"input": random_input(source.module, shape)})
    sizes = source.input_shape or infer_shape(source.module, source.architecture)
    remark = f"Assumed the input shape {','.join(map(str, sizes))}. To change it, add --input-shape."
    inputs = {"input": random_input(source.module, sizes)}
    flexible = source.input_shape is None and len(sizes) != 3
    return Example(inputs, flexible=flexible, assumptions=(remark,))


def as_tensor(array: Any) -> torch.Tensor:
    """A copy on the CPU, with floats as float32."""
    tensor = array.detach().to("cpu", copy=True) if isinstance(array, torch.Tensor) else torch.from_numpy(array.copy())
    return tensor.float() if tensor.is_floating_point() else tensor


def named_arrays(arrays: Any) -> Arrays:
    if isinstance(arrays, tuple | list):
        arrays = {f"input_{index}": array for index, array in enumerate(arrays)}
    named = arrays if isinstance(arrays, Mapping) else {"input": arrays}
    return {name: _numeric(name, array) for name, array in named.items()}


def _numeric(name: str, array: Any) -> Any:
    try:
        whole = array if isinstance(array, torch.Tensor) else np.asarray(array)
        sample = as_tensor(whole[:1] if whole.ndim else whole)
    except (TypeError, ValueError) as error:
        raise LrxError(f"--example: '{name}' is not a numeric array ({first_line(error)}).") from error
    if sample.numel() == 0:
        raise LrxError(f"--example: '{name}' is empty.")
    return whole


def _first_rows(module: nn.Module, arrays: Arrays, fixed_batch: int | None) -> Example:
    """The first rows of `arrays`, along the batch axes with which the model runs at another batch size."""
    shapes = {name: tuple(array.shape) for name, array in arrays.items()}
    size = batch_size(shapes)
    rows = max(_ROWS, fixed_batch or 0)

    def cut(axes: BatchAxes) -> Example:
        inputs = {name: as_tensor(_head(array, axes[name], rows)) for name, array in arrays.items()}
        return Example(inputs, flexible=True, rows_given=size, found_axes=axes)

    likeliest = cut(next(layouts(shapes)))
    if len(arrays) == 1:
        return likeliest
    model = FlatModel(module, list(arrays))
    other_size = fixed_batch or (3 if size != 3 else 4)
    for example in map(cut, layouts(shapes)):
        if try_reference_run(model, resized_batch(example.inputs, example.batch_axes, other_size)):
            return example
    unmatched = [name for name, shape in shapes.items() if shape and size not in shape]
    if unmatched and not try_reference_run(model, likeliest.inputs):
        raise LrxError(
            f"--example: its arrays differ in length. The batch is {size}, but '{unmatched[0]}' has the shape "
            f"{list(shapes[unmatched[0]])}, and the model fails on that. Give each input the same number of rows."
        )
    return likeliest


def _head(array: Any, axis: int | None, rows: int) -> Any:
    return array if axis is None else array[(slice(None),) * axis + (slice(rows),)]


def _from_arrays(module: nn.Module, tensors: Arrays, fixed_batch: int | None) -> Example:
    known = parameters(module)
    outputs = {name: t for name, t in tensors.items() if _OUTPUT.fullmatch(name) and name not in known}
    labelled = "y" in tensors and "x" in tensors and "y" not in known and sum(known.values()) < 2
    inputs = {name: t for name, t in tensors.items() if name not in outputs and not (labelled and name == "y")}
    by_name = {name: inputs[name] for name in known if name in inputs}
    if by_name and all(name in by_name for name, required in known.items() if required):
        # The rest can only be outputs under the model's own names, such as `logits`.
        outputs |= {name: t for name, t in inputs.items() if name not in by_name}
        inputs = by_name
    if not inputs:
        raise LrxError(f"--example: holds no input. The model takes {', '.join(known) or 'its inputs in order'}.")
    remarks = ("Took 'y' in the example for labels, and ignored it. To verify outputs, name them 'output'.",) * labelled
    return replace(_first_rows(module, inputs, fixed_batch), outputs=outputs, assumptions=remarks)
