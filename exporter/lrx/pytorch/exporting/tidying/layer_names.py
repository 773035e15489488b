"""Giving layers their PyTorch names."""

import re
from collections.abc import Mapping, Sequence

import onnx
import onnx_graphsurgeon as gs

from lrx.graph.bodies import edit_every_graph
from lrx.graph.editor import GraphEditor
from lrx.graph.model import Model, nested_nodes
from lrx.graph.names import UniqueNames

Owners = Mapping[str, Sequence[str]]  # a tensor in the graph -> its names in PyTorch: several if it is tied

# A layer -> the inputs that may hold one of its module's tensors.
_WEIGHT_INPUTS = {"Conv": (1,), "ConvTranspose": (1,), "Gemm": (1,), "MatMul": (1, 0), "BatchNormalization": (3, 1)}
_TENSOR_NAME = re.compile(r"(^|[._])(parametrizations\.)?(weight(_\w+|\.original\d*)?|running_mean)$")


def all_nodes(model: Model) -> list[onnx.NodeProto]:
    """Every node, those inside If and Loop included."""
    return [each for node in model.proto.graph.node for each in (node, *nested_nodes(node))]


def with_layer_names(model: Model, owners: Owners) -> Model:
    """Name each layer after the module whose tensor its weight is computed from. Must come before folding."""
    constants = {name: owners.get(name, ()) for name in model.initializers}  # and all that is computed from them alone
    names = UniqueNames(node.name for node in all_nodes(model))

    def name_layers(editor: GraphEditor) -> None:
        for node in editor.graph.nodes:
            read = [tensor.name for tensor in node.inputs if tensor.name]
            if all(name in constants for name in read):
                inherited = _first_owners(read, constants)
                constants.update({tensor.name: inherited for tensor in node.outputs})
            elif tensors := _first_owners(_weight_inputs(node), constants):
                running = _running_module(editor.origin(node))
                paths = [_TENSOR_NAME.sub("", tensor) or "layer" for tensor in tensors]
                node.name = names.take(max(paths, key=lambda path: _common_ending(path, running)))

    return edit_every_graph(model, name_layers)


def _weight_inputs(node: gs.Node) -> list[str]:
    return [node.inputs[position].name for position in _WEIGHT_INPUTS.get(node.op, ())]


def _first_owners(names: Sequence[str], owners: Owners) -> Sequence[str]:
    return next((owners[name] for name in names if owners.get(name)), ())


def _running_module(node: onnx.NodeProto) -> list[str]:
    """The end of the path of the module that was running, which tells the owners of a tied weight apart."""
    for entry in node.metadata_props:
        if entry.key == "pkg.torch.onnx.name_scopes":
            return "".join(re.findall(r"'([^']*)'", entry.value)[-2:-1]).split(".")
    return re.split(r"[/.]", node.name)[:-1]


def _common_ending(path: str, parts: list[str]) -> int:
    pairs = list(zip(reversed(path.split(".")), reversed(parts), strict=False))
    return next((index for index, (ours, theirs) in enumerate(pairs) if ours != theirs), len(pairs))
