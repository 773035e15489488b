"""Every private name of PyTorch that lrx uses. None of them has a public equivalent.

tests/pytorch/test_torch_internals.py tests each one, so a release of PyTorch that changes one fails there by name.
"""

from contextlib import AbstractContextManager
from typing import IO, Any
from unittest.mock import patch

import torch
from torch import _weights_only_unpickler, nn
from torch.utils import _pytree

BatchNormBase = nn.modules.batchnorm._BatchNorm  # other libraries derive their BatchNorms from it too
NormBase = nn.modules.batchnorm._NormBase  # of BatchNorm and InstanceNorm
SHAPE_AS_TENSOR = "_shape_as_tensor"  # the function behind torch.onnx.operators.shape_as_tensor

tree_flatten = _pytree.tree_flatten
tree_unflatten = _pytree.tree_unflatten


def pickled_globals(file: IO[bytes]) -> set[str]:
    """The classes and functions that the next pickle in `file` names. Nothing in it is run."""
    return _weights_only_unpickler.get_globals_in_pkl(file)


def globals_allowed_by_torch() -> set[str]:
    """What the restricted unpickler always admits, without what any library has marked safe."""
    return set(_weights_only_unpickler._get_allowed_globals())


def attribute_names(module: nn.Module) -> list[str]:
    """Every name that `module` holds. The public methods leave out those of None, and dir() those like `0`."""
    return [*vars(module), *module._modules, *module._parameters, *module._buffers]


def inside_compile(module: nn.Module) -> nn.Module | None:
    """The module that torch.compile wrapped, if `module` is such a wrapper. The compiler is not imported."""
    return module.get_submodule("_orig_mod") if type(module).__name__ == "OptimizedModule" else None


def operator_call(node: torch.fx.Node) -> tuple[str, dict[str, Any]]:
    """The operator that a node of an exported program calls, and its arguments by name. "" for any other node."""
    schema = getattr(node.target, "_schema", None)
    if schema is None:
        return "", {}
    names = (argument.name for argument in schema.arguments)
    return schema.name.removeprefix("aten::"), dict(zip(names, node.args, strict=False)) | node.kwargs


def tracer_log_muted() -> AbstractContextManager[object]:
    """On failure the tracer logs its whole graph from C++, past sys.stdout, and no option turns that off."""
    return patch.object(torch._C, "_jit_onnx_log")
