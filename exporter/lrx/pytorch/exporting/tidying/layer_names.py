"""Giving layers and weights their PyTorch names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import count

import onnx

from lrx.graph.model import nested_nodes

# A layer -> the inputs that may hold one of its module's tensors.
_WEIGHT_INPUTS = {"Conv": (1,), "ConvTranspose": (1,), "Gemm": (1,), "MatMul": (1, 0), "BatchNormalization": (3, 1)}
_TENSOR_NAME = re.compile(r"(^|[._])(parametrizations\.)?(weight(_\w+|\.original\d*)?|running_mean)$")


def nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Every node, those inside If and Loop included."""
    for node in graph.node:
        yield node
        yield from nested_nodes(node)


def redirect(graph: onnx.GraphProto, renamed: Mapping[str, str]) -> None:
    """Make every node read the new names."""
    for node in nodes(graph):
        node.input[:] = [renamed.get(name, name) for name in node.input]


def unique(name: str, taken: set[str]) -> str:
    """`name`, or `name_2`, `name_3`, ... It joins `taken`."""
    free = next(found for n in count(1) if (found := name if n == 1 else f"{name}_{n}") not in taken)
    taken.add(free)
    return free


def name_layers(graph: onnx.GraphProto, owners: Mapping[str, Sequence[str]]) -> None:
    """Name each layer after the module whose tensor its weight is computed from. Must come before folding."""
    origins: dict[str, Sequence[str]] = {tensor.name: owners.get(tensor.name, ()) for tensor in graph.initializer}
    taken = {node.name for node in nodes(graph)}
    for node in nodes(graph):
        read = [name for name in node.input if name]
        if all(name in origins for name in read):
            origins |= dict.fromkeys(node.output, next((origins[name] for name in read if origins[name]), ()))
        elif tensors := next(
            filter(None, (origins.get(node.input[i]) for i in _WEIGHT_INPUTS.get(node.op_type, ()))), ()
        ):
            paths = [_TENSOR_NAME.sub("", tensor) or "layer" for tensor in tensors]
            node.name = unique(max(paths, key=lambda path: _overlap(path, _scope(node))), taken)


def name_weights(graph: onnx.GraphProto, owners: Mapping[str, Sequence[str]]) -> None:
    """Take the wrappers' prefixes off the initializers."""
    taken = {name for node in nodes(graph) for name in node.output} | {value.name for value in graph.input}
    renamed = {}
    for tensor in graph.initializer:
        if tensor.name in owners:
            renamed[tensor.name] = unique(owners[tensor.name][0], taken)
            tensor.name = renamed[tensor.name]
    redirect(graph, renamed)


def _scope(node: onnx.NodeProto) -> list[str]:
    """The end of the path of the module that was running, which tells the owners of a tied weight apart."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            return "".join(re.findall(r"'([^']*)'", entry.value)[-2:-1]).split(".")
    return re.split(r"[/.]", node.name)[:-1]


def _overlap(path: str, scope: list[str]) -> int:
    pairs = list(zip(reversed(path.split(".")), reversed(scope), strict=False))
    return next((index for index, (ours, theirs) in enumerate(pairs) if ours != theirs), len(pairs))
