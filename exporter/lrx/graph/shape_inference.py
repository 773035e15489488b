"""The types and shapes of a model's tensors, as far as ONNX can infer them without running it."""

from typing import Any, cast

import numpy as np
import onnx

from lrx.core.tensors import Feeds
from lrx.graph.editor import GraphEditor
from lrx.graph.model import Model, declared_spec

_CEIL_MODE_FIXED = 22  # in earlier opsets, inference counts a last pooling window that ONNX Runtime drops


def inferred(model: Model, feeds: Feeds) -> Feeds:
    """A placeholder array, which takes no memory, for each tensor whose type and shape follow from those of `feeds`."""
    rounds_up = any(a.name == "ceil_mode" and a.i for node in model.proto.graph.node for a in node.attribute)
    if rounds_up and model.opset < _CEIL_MODE_FIXED:
        return {}
    try:
        proto = _with_input_shapes(model, feeds).proto
        graph = onnx.shape_inference.infer_shapes(proto, strict_mode=True, data_prop=True).graph
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        return {}
    specs = (declared_spec(value) for value in (*graph.input, *graph.value_info) if value.type.tensor_type.elem_type)
    known = (spec for spec in specs if spec.shape is not None and None not in spec.shape)
    return {spec.name: np.broadcast_to(np.zeros((), spec.dtype), cast(tuple[int, ...], spec.shape)) for spec in known}


def element_types(model: Model) -> dict[str, np.dtype[Any]]:
    """The type of each tensor in the main graph. Those that follow an operator which ONNX does not know are missing."""
    graph = onnx.shape_inference.infer_shapes(model.proto).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.input, *graph.value_info, *graph.output)}
    types |= {name: tensor.data_type for name, tensor in model.initializers.items()}
    return {name: onnx.helper.tensor_dtype_to_np_dtype(each) for name, each in types.items() if each}


def computes_in_float16(model: Model) -> bool:
    """Whether any convolution or product does. Weights that are only stored in float16 do not count."""
    if all(tensor.data_type != onnx.TensorProto.FLOAT16 for tensor in model.initializers.values()):
        return False
    types = element_types(model)
    products = (node for node in model.proto.graph.node if node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul"))
    return any(types.get(name) == np.float16 for node in products for name in node.input[:2])


def _with_input_shapes(model: Model, feeds: Feeds) -> Model:
    """`model` with the shapes of `feeds` declared for its inputs, and with no shape declared for anything else."""
    editor = GraphEditor(model)
    for spec in model.inputs:
        if spec.name in feeds:
            editor.tensor(spec.name).dtype = spec.dtype
            editor.tensor(spec.name).shape = feeds[spec.name].shape
    editor.graph.outputs = [editor.op("Identity", output) for output in editor.graph.outputs]
    return editor.finish(keep_shapes=False)
