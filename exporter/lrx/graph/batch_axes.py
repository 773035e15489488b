"""Where a model's inputs and outputs hold the batch, as far as their declarations tell."""

from collections.abc import Sequence

import onnx

Dim = int | str | None  # a fixed size, the name of a free axis, or a free axis without one
_BATCH_NAMES = ("batch", "batch_size")


def dims_of(value: onnx.ValueInfoProto) -> list[Dim]:
    """A tensor of unknown rank counts as having just a free batch axis."""
    tensor = value.type.tensor_type
    if not tensor.HasField("shape"):
        return [None]
    return [dim.dim_value if dim.dim_value > 0 else dim.dim_param or None for dim in tensor.shape.dim]


def batch_dim(inputs: Sequence[onnx.ValueInfoProto]) -> Dim:
    """The first axis of the first input, unless the declarations show that the batch is elsewhere."""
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
    """The axis of `value` that runs over the batch. A scalar has none, nor has anything that all inputs share."""
    dims = dims_of(value)
    free = [axis for axis, dim in enumerate(dims) if not isinstance(dim, int)]
    if isinstance(batch, str) and batch in dims:
        return dims.index(batch)
    if 0 in free:
        return 0
    if isinstance(batch, int):
        return dims.index(batch) if batch in dims else None
    return 1 if len(dims) == 3 and free == [1] else None  # a recurrent state, [layers, batch, size]
