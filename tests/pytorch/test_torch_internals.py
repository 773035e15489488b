"""The private names of PyTorch that lrx relies on. A failure here means that PyTorch has changed one of them."""

import ast
import io
import pickle
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from lrx.pytorch import torch_internals as internals


def test_the_base_classes_of_norms():
    for batchnorm in (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm):
        assert issubclass(batchnorm, internals.BatchNormBase)
    assert issubclass(nn.InstanceNorm2d, internals.NormBase)
    assert not issubclass(nn.InstanceNorm2d, internals.BatchNormBase)


def test_the_name_of_shape_as_tensor():
    from torch.onnx import operators

    called = []

    class Recorder(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            called.append(func.__name__)

    x = torch.ones(2)
    with Recorder():
        operators.shape_as_tensor(x)
    assert called == [internals.SHAPE_AS_TENSOR]


def test_nested_inputs_are_flattened_and_restored():
    leaves, layout = internals.tree_flatten(((1, [2]), {"mask": 3}))
    assert leaves == [1, 2, 3]
    assert internals.tree_unflatten([4, 5, 6], layout) == ((4, [5]), {"mask": 6})


def test_the_globals_of_consecutive_pickles_are_listed_in_turn():
    file = io.BytesIO(pickle.dumps(nn.ReLU, 2) + pickle.dumps(torch.Size, 2))
    assert internals.pickled_globals(file) == {"torch.nn.modules.activation.ReLU"}
    assert internals.pickled_globals(file) == {"torch.Size"}


def test_torch_s_own_allowlist_leaves_out_what_others_mark_safe():
    with torch.serialization.safe_globals([nn.ReLU]):
        allowed = internals.globals_allowed_by_torch()
    assert "collections.OrderedDict" in allowed
    assert "torch.nn.modules.activation.ReLU" not in allowed


def test_every_kind_of_attribute_is_named():
    module = nn.Sequential(nn.ReLU())
    module.register_parameter("no_parameter", None)
    module.register_buffer("no_buffer", None)
    assert {"0", "no_parameter", "no_buffer", "training"} <= set(internals.attribute_names(module))


def test_a_compiled_module_is_unwrapped():
    module = nn.Sequential(nn.ReLU())
    assert internals.inside_compile(torch.compile(module, backend="eager")) is module
    assert internals.inside_compile(module) is None


def test_the_arguments_of_an_operator_are_named():
    program = torch.export.export(nn.Dropout(0.25).train(), (torch.ones(2),))
    calls = dict(map(internals.operator_call, program.graph.nodes))
    assert calls["dropout"]["p"] == 0.25
    assert calls["dropout"]["train"] is True


@pytest.mark.filterwarnings("ignore")
def test_a_failing_tracer_prints_nothing(capfd):
    class Unsupported(nn.Module):
        def forward(self, x):
            return torch.fft.fft(x).real

    with internals.tracer_log_muted(), pytest.raises(RuntimeError, match="fft"):
        torch.onnx.export(Unsupported(), (torch.ones(2),), io.BytesIO(), dynamo=False)
    assert capfd.readouterr() == ("", "")


def private_names(file):
    """The private attributes that `file` reads from anything but `self`, and the private modules that it imports."""
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        names = []
        if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self":
            names = [node.attr]
        elif isinstance(node, ast.Import | ast.ImportFrom):
            names = ".".join([getattr(node, "module", ""), *(alias.name for alias in node.names)]).split(".")
        yield from (name for name in names if name.startswith("_") and not name.endswith("__"))


def test_no_other_file_uses_a_private_name():
    own = Path(internals.__file__)
    assert {file for file in own.parent.rglob("*.py") if any(private_names(file))} == {own}
