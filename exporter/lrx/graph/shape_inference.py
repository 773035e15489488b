"""What ONNX's static inference can tell of a model's tensors, once the sizes of its inputs are known."""

from typing import cast

import numpy as np
import onnx
from onnx import helper

from lrx.core.tensors import Feeds
from lrx.graph.model import Model, declared_spec, without_shapes

_POOLS_INFERRED_RIGHTLY = 22  # in earlier opsets, ceil_mode counts a last window that ONNX Runtime drops


def inferred(model: Model, feeds: Feeds) -> Feeds:
    """Stand-ins, which take no memory, for the tensors whose type and sizes follow from those of `feeds`."""
    rounds_up = any(a.name == "ceil_mode" and a.i for node in model.proto.graph.node for a in node.attribute)
    if rounds_up and model.opset < _POOLS_INFERRED_RIGHTLY:
        return {}
    proto = without_shapes(model.proto)
    proto.graph.ClearField("output")
    for value in proto.graph.input:
        if value.name in feeds:
            value.type.CopyFrom(
                helper.make_tensor_type_proto(value.type.tensor_type.elem_type, feeds[value.name].shape)
            )
    try:
        graph = onnx.shape_inference.infer_shapes(proto, strict_mode=True, data_prop=True).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return {}
    specs = (declared_spec(value) for value in (*graph.input, *graph.value_info) if value.type.tensor_type.elem_type)
    known = (spec for spec in specs if spec.shape is not None and None not in spec.shape)
    return {spec.name: np.broadcast_to(np.zeros((), spec.dtype), cast(tuple[int, ...], spec.shape)) for spec in known}
