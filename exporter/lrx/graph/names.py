"""Choosing names for nodes, tensors and layers."""

import ast
import re
from collections.abc import Iterable

import onnx


class UniqueNames:
    """Hands out names that differ from each other and from those already `taken`."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = set(taken)

    def take(self, wanted: str) -> str:
        """`wanted`, or the first of `wanted_2`, `wanted_3` and so on that is free."""
        name = wanted
        count = 1
        while name in self._taken:
            count += 1
            name = f"{wanted}_{count}"
        self._taken.add(name)
        return name

    def free(self, name: str) -> None:
        self._taken.discard(name)


def module_path(node: onnx.NodeProto, weight_name: str) -> str:
    """The name of the PyTorch module that became `node`, or the nearest thing to it that the exporter left."""
    generated = re.match(r"/|node_|n\d+$|[A-Z]\w*_\d+$", node.name)
    if node.name and not generated:
        return node.name
    if weight_name.endswith(".weight"):
        return weight_name.removesuffix(".weight")
    for entry in node.metadata_props:
        # In "['', 'layer1', 'layer1.0.fc', 'linear_2']", the module comes just before the operator.
        if entry.key == "pkg.torch.onnx.name_scopes" and re.fullmatch(r"\[('[^'\\\n]*'(, )?)+\]", entry.value):
            scopes = ast.literal_eval(entry.value)
            if len(scopes) > 1 and scopes[-2]:
                return str(scopes[-2])
    # In "/layer1/layer1.0/fc/MatMul", a child of a Sequential repeats its parent's name.
    scopes = node.name.split("/")[1:-1]
    kept = [scope for scope, after in zip(scopes, [*scopes[1:], ""], strict=False) if not after.startswith(f"{scope}.")]
    return ".".join(kept) or node.name or node.output[0]


def path_before_quantising(node: onnx.NodeProto, weight_name: str) -> str:
    """`module_path`, without the endings that lrx and ONNX Runtime's quantisers add to the names."""
    plain = onnx.NodeProto(output=node.output, metadata_props=node.metadata_props)
    plain.name = re.sub(r"(_MatMul)?_(quant|Q\d|Bnb4)$", "", node.name)
    return module_path(plain, re.sub(r"(_quantized|_Q\d|_DQ_Q\d|_Bnb4|\.int8)$", "", weight_name))
