"""Converting a model to a newer opset, in which the nodes that lrx adds are valid."""

from collections.abc import Container
from typing import Any

import onnx
from onnx import helper, version_converter

from lrx.core.errors import LrxError, first_line
from lrx.graph.model import STANDARD_DOMAINS, Model, copied, nested_nodes

OLDEST_OPSET = 11


def converted(model: Model, opset: int) -> Model:
    """`model` in a newer `opset`.

    onnx's converter loses metadata and copies weights. So it is given the large weights as inputs, and only the nodes
    and new initializers are taken from its result.
    """
    bare = copied(model.proto)
    bare.ir_version = max(bare.ir_version, helper.find_min_ir_version_for([helper.make_opsetid("", opset)]))
    large = [model.initializers[name] for name in model.blobs]
    _keep_only(bare.graph.initializer, model.initializers.keys() - model.blobs.keys())
    _keep_only(bare.graph.input, {spec.name for spec in model.inputs})
    bare.graph.input.extend(helper.make_tensor_value_info(each.name, each.data_type, each.dims) for each in large)
    try:
        graph = version_converter.convert_version(bare, opset).graph
    except Exception as error:  # its errors share no base class
        raise LrxError(f"onnx's converter fails on it ({first_line(error).rpartition('failed: ')[2]})") from error

    proto = copied(model.proto)
    proto.graph.ClearField("node")
    proto.graph.node.extend(graph.node)
    proto.graph.initializer.extend(each for each in graph.initializer if each.name not in model.initializers)
    if proto.ir_version < 4:  # these versions list every initializer as an input, yet treat it as constant
        _keep_only(proto.graph.input, {spec.name for spec in model.inputs})
    proto.ir_version = bare.ir_version
    for entry in proto.opset_import:
        if entry.domain in STANDARD_DOMAINS:
            entry.version = opset
    for node in proto.graph.node if model.opset < OLDEST_OPSET else ():
        for each in (node, *nested_nodes(node)):
            if each.op_type == "Resize" and each.domain in STANDARD_DOMAINS:
                _keep_old_sampling(each)
    return Model(proto, model.blobs)


def _keep_only(field: Any, names: Container[str]) -> None:
    for index in reversed(range(len(field))):
        if field[index].name not in names:
            del field[index]


def _keep_old_sampling(resize: onnx.NodeProto) -> None:
    """Opset 11 changed where Resize samples by default, and the converter does not make up for it."""
    old = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    _keep_only(resize.attribute, {attribute.name for attribute in resize.attribute} - old.keys())
    resize.attribute.extend(helper.make_attribute(name, value) for name, value in old.items())
