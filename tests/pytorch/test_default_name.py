"""The default output name is replaced only by the command that wrote it."""

from pathlib import Path

import pytest
import torch
from torch import nn

from lrx.api.export import export
from lrx.core.errors import LrxError
from tests.pytorch.nets import assert_matches


def saved(path):
    model = nn.Linear(4, 3)
    Path(path).parent.mkdir(exist_ok=True)
    torch.save(model, path)
    return model


@pytest.mark.parametrize(
    ("second", "options"),
    [
        ("b/best.pt", {}),
        ("a/best.pth", {}),
        ("a/best.pt", {"fixed_batch": 2}),
        ("a/best.pt", {"mean": [0], "std": [2]}),
    ],
)
def test_another_source_or_other_options_need_a_name(second, options):
    saved("a/best.pt")
    before = export("a/best.pt").output.read_bytes()
    model = saved(second)
    with pytest.raises(LrxError, match=r"best\.onnx: already exists.*-o"):
        export(second, **options)
    assert Path("best.onnx").read_bytes() == before
    assert_matches(export(second, "best.onnx", **options).output, model, 2, 4)


def test_the_same_command_replaces_its_output_after_retraining():
    saved("a/best.pt")
    export("a/best.pt", input_shape=(4,))
    retrained = saved("a/best.pt")
    assert_matches(export(Path("a/best.pt").resolve(), input_shape=[4]).output, retrained, 2, 4)
