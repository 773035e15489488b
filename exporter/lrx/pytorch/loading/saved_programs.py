"""Saved programs: TorchScript and torch.export archives. Reading either can run the file's code."""

from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, TensorArgument

from lrx.core.errors import LrxError, first_line
from lrx.pytorch.loading.pickles.unpickle import untrusted
from lrx.pytorch.loading.torch_model import TorchModel
from lrx.pytorch.torch_internals import operator_call, tree_flatten, tree_unflatten

# An operator -> the position of its `training` argument.
_TRAINING_FLAGS = {"batch_norm": 5} | {
    f"{kind}dropout{suffix}": 2 for kind in ("", "feature_", "alpha_", "feature_alpha_") for suffix in ("", "_")
}


def load_script(path: Path, trust: bool) -> TorchModel:
    if not trust:
        raise untrusted(path, "is a TorchScript archive, which is a program")
    try:
        with path.open("rb") as file:
            module = torch.jit.load(file, map_location="cpu")
    except Exception as error:
        raise LrxError(f"{path}: could not be read as TorchScript ({first_line(error)}).") from error
    if not hasattr(module, "forward"):
        raise LrxError(f"{path}: has no forward method. Script a module whose forward calls the method to export.")
    return TorchModel(module, f"{module.original_name} (TorchScript)")


def refuse_training_trace(module: torch.jit.ScriptModule) -> None:
    """A trace holds `training` as a constant, which eval() does not reach."""
    graph: Any = getattr(module, "inlined_graph", None)
    if graph is None:  # a part whose methods have other names than `forward`
        return
    for operator, position in _TRAINING_FLAGS.items():
        for node in graph.findAllNodes(f"aten::{operator}"):
            without_statistics = operator == "batch_norm" and node.inputsAt(3).node().mustBeNone()
            if node.inputsAt(position).toIValue() and not without_statistics:
                raise _training_mode(operator)


def load_exported(path: Path, trust: bool) -> TorchModel:
    if not trust:
        raise untrusted(path, "is a torch.export archive, whose loader unpickles without restriction")
    from torch.export.passes import move_to_device_pass

    try:
        with path.open("rb") as file:
            program = move_to_device_pass(torch.export.load(file), "cpu")
    except Exception as error:
        raise LrxError(f"{path}: could not be read as a torch.export archive ({first_line(error)}).") from error
    _refuse_training_program(program)
    if program.example_inputs is None:
        raise LrxError(f"{path}: was saved without its example inputs. Export the module itself.")
    module = _Positional(program)
    example = {name: leaf.detach().cpu() for name, leaf in zip(_names(program), module.tensors, strict=True)}
    return TorchModel(module, "torch.export program", example=example, program=program)


def input_sizes(program: ExportedProgram) -> list[tuple[int | None, ...]]:
    """Each input's shape as the archive fixes it, with None for a free axis."""
    values = {node.name: node.meta.get("val") for node in program.graph.nodes}
    return [tuple(n if isinstance(n, int) else None for n in values[name].shape) for name in _names(program)]


def _names(program: ExportedProgram) -> list[str]:
    specs = program.graph_signature.input_specs
    return [s.arg.name for s in specs if s.kind is InputKind.USER_INPUT and isinstance(s.arg, TensorArgument)]


def _refuse_training_program(program: ExportedProgram) -> None:
    for node in program.graph.nodes:
        operator, given = operator_call(node)
        if (given.get("training") and given.get("running_mean")) or (given.get("train") and given.get("p")):
            raise _training_mode(operator)


def _training_mode(operator: str) -> LrxError:
    return LrxError(
        f"The model was captured in training mode (its {operator} is still training), and stays in it. "
        "Call model.eval() before you trace or export it, or give lrx the state dict and --arch."
    )


class _Positional(nn.Module):
    """An exported program that takes its tensors in a row, however its example nested them."""

    def __init__(self, program: ExportedProgram) -> None:
        super().__init__()
        self.program = program.module()
        self.leaves, self.layout = tree_flatten(program.example_inputs)
        self.tensors = [leaf for leaf in self.leaves if isinstance(leaf, torch.Tensor)]

    def forward(self, *tensors: torch.Tensor) -> Any:
        given = iter(tensors)
        leaves = [next(given) if isinstance(leaf, torch.Tensor) else leaf for leaf in self.leaves]
        args, kwargs = tree_unflatten(leaves, self.layout)
        return self.program(*args, **kwargs)
