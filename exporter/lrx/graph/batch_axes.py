"""Finding the batch axis of a model's inputs and outputs from their declared shapes."""

from collections.abc import Sequence

import onnx

Dim = int | str | None  # a fixed size, the name of a dynamic axis, or None for a dynamic axis with no name
_BATCH_NAMES = ("batch", "batch_size")


def dims_of(value: onnx.ValueInfoProto) -> list[Dim]:
    """The declared shape. A tensor of unknown rank is treated as having only a dynamic batch axis."""
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return [None]
    return [dim.dim_value if dim.dim_value > 0 else dim.dim_param or None for dim in tensor.shape.dim]


def batch_dim(inputs: Sequence[onnx.ValueInfoProto]) -> Dim:
    """The batch's size or name. It is the first input's first axis, unless the declarations show otherwise."""
    shapes = [dims for dims in map(dims_of, inputs) if dims]
    if not shapes:
        return None
    first, *others = shapes
    if named := [dim for dim in first if str(dim).lower() in _BATCH_NAMES]:
        return named[0]
    if isinstance(first[0], int):
        for other in others:  # the first input may be a recurrent state, or one number
            if isinstance(other[0], str) and (other[0] in first or first == [1]):
                return other[0]
    return first[0]


def batch_axis(value: onnx.ValueInfoProto, batch: Dim) -> int | None:
    """The batch axis of `value`, or None for a scalar or another tensor that the whole batch shares."""
    dims = dims_of(value)
    dynamic = [axis for axis, dim in enumerate(dims) if not isinstance(dim, int)]
    if isinstance(batch, str) and batch in dims:
        return dims.index(batch)
    if 0 in dynamic:
        return 0
    if isinstance(batch, int):
        return dims.index(batch) if batch in dims else None
    return 1 if len(dims) == 3 and dynamic == [1] else None  # a recurrent state, [layers, batch, size]
