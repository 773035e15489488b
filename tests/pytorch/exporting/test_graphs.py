"""What the exported graph holds, and what is refused because it would not match PyTorch."""

import copy
import dataclasses
import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from lrx.api.export import export
from lrx.core.errors import LrxError
from lrx.graph import files
from lrx.pytorch import stages
from lrx.pytorch.exporting.tracing import exporters
from tests.pytorch.nets import Lambda, assert_matches, convnet, run, trained


def layers(path, *kinds):
    return {node.name: node for node in onnx.load(path).graph.node if node.op_type in kinds}


class Text(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 8)

    def forward(self, ids, mask, scale=2.0):
        hidden = self.embed(ids) * mask.unsqueeze(-1) * scale
        return {"tokens": hidden, "nothing": None, "pooled": hidden.mean(1)}


@pytest.mark.usefixtures("each_exporter")
def test_the_graph_is_clean_and_named():
    def forward(net, x):
        x = net.twin(net.norm(net.norm(net.blocks[0]["conv"](x)).relu())).flatten(2)
        return net.tied(net.fc(F.gelu(net.fc(x))))

    blocks = nn.ModuleList([nn.ModuleDict({"conv": nn.Conv2d(3, 4, 3, bias=False)})])
    parts = {"norm": nn.BatchNorm2d(4), "twin": nn.BatchNorm2d(4), "fc": nn.Linear(4, 4), "tied": nn.Linear(4, 4)}
    model = Lambda(forward, blocks=blocks, **parts).eval()
    model.tied.weight = model.fc.weight
    result = export(model, input_shape=(3, 4, 4))
    proto = onnx.load(result.output)
    onnx.checker.check_model(proto, full_check=True)
    weights = {tensor.name for tensor in proto.graph.initializer}
    norms = layers(result.output, "BatchNormalization")
    linear = layers(result.output, "Conv", "MatMul")
    assert list(norms) == ["norm", "norm_2", "twin"]
    assert len({name for node in norms.values() for name in node.input[3:]} & weights) == 6
    assert list(linear) == ["blocks.0.conv", "fc", "fc_2", "tied"]
    assert len({node.input[1] for node in linear.values()} & weights) == 2
    assert len(linear["blocks.0.conv"].input) == 2
    assert (result.opset, result.batchnorms, len(layers(result.output, "Gelu"))) == (20, 3, 1)
    assert proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    assert b".py" not in result.output.read_bytes()
    assert [path.name for path in Path().iterdir()] == ["model.onnx"]
    assert_matches(result.output, model, 5, 3, 4, 4)


def test_a_live_module_and_the_random_generator_are_left_alone():
    model = nn.Sequential(nn.DataParallel(convnet()), nn.utils.weight_norm(nn.Linear(5, 2))).half().train()
    model[0].module[0][1].eval()
    before = copy.deepcopy(model.state_dict()), [part.training for part in model.modules()], torch.get_rng_state()
    export(torch.compile(model, backend="eager"))
    torch.testing.assert_close(model.state_dict(), before[0], rtol=0, atol=0)
    assert [part.training for part in model.modules()] == before[1]
    assert torch.equal(torch.get_rng_state(), before[2])
    assert list(layers("model.onnx", "Conv", "Gemm")) == ["0.0.0", "0.3", "1"]


@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        (lambda: [nn.Linear(6, 4), nn.BatchNorm1d(4, affine=False)], "float32 [?, 6]"),
        (lambda: [nn.Conv2d(1, 2, 5), nn.Flatten(), nn.Linear(2 * 24 * 24, 3)], "float32 [?, 1, 28, 28]"),
        (lambda: [nn.Conv2d(3, 2, 7, stride=4), nn.AdaptiveAvgPool2d(1)], "float32 [?, 3, 224, 224]"),
        (lambda: [nn.Conv1d(2, 2, 3), nn.BatchNorm1d(2), nn.AdaptiveAvgPool1d(1)], "float32 [?, 2, ?]"),
        (lambda: [nn.Embedding(9, 4), nn.Linear(4, 2)], "int64 [?, ?]"),
        (lambda: [nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)], "float32 [?, ?, 8]"),
    ],
)
def test_the_input_shape_is_inferred_and_stated(parts, expected):
    result = export(nn.Sequential(*parts()))
    assert result.inputs == (f"input {expected}",)
    assert "--input-shape" in result.assumptions[0]


def test_a_shape_that_cannot_be_inferred_is_asked_for():
    with pytest.raises(LrxError, match="--input-shape"):
        export(nn.Sequential(nn.Conv2d(1, 1, 1), nn.Flatten(), nn.Linear(7 * 11, 2)))
    with pytest.raises(LrxError, match=r"several inputs \(ids, mask\).*--example"):
        export(Text())


def test_several_integer_inputs_free_lengths_and_dict_outputs():
    model = Text().eval()
    np.savez("inputs.npz", mask=np.ones((1, 6), bool), ids=np.arange(6)[None])
    result = export(model, example="inputs.npz")
    assert result.inputs == ("ids int64 [?, ?]", "mask bool [?, ?]")
    assert result.outputs == ("tokens float32 [?, ?, 8]", "pooled float32 [?, 8]")
    feeds = {"ids": torch.randint(20, (5, 17)), "mask": torch.rand(5, 17) > 0.5}
    np.testing.assert_allclose(run(result.output, **feeds)[1], model(**feeds)["pooled"].detach(), atol=1e-6)


def test_a_dataclass_names_the_outputs():
    Answer = dataclasses.make_dataclass("Answer", ["logits", "features"], slots=True)
    model = Lambda(lambda net, x: Answer(net.fc(x), x.relu()), fc=nn.Linear(3, 2))
    assert export(model).outputs == ("logits float32 [?, 2]", "features float32 [?, 3]")


def test_free_image_sizes_and_tuple_outputs():
    model = Lambda(lambda net, x: (net.conv(x), x.mean((2, 3))), conv=nn.Conv2d(3, 2, 3, stride=2))
    example = np.random.default_rng(0).normal(size=(1, 3, 8, 8))
    assert export(model, "model.onnx", example=example, free_axes=[0]).inputs == ("input float32 [?, 3, 8, 8]",)
    assert export(model, "model.onnx", example=example).outputs == (
        "output_0 float32 [?, 2, ?, ?]",
        "output_1 float32 [?, 3]",
    )
    assert_matches("model.onnx", lambda x: model(x)[0], 5, 3, 13, 21)
    with pytest.raises(LrxError, match="--free-axes 1"):
        export(model, "model.onnx", example=example, free_axes=[1])


def test_a_size_that_the_trace_freezes_is_fixed_and_said_to_be():
    model = Lambda(lambda net, x: sum(net.fc(x[:, step]) for step in range(x.shape[1])), fc=nn.Linear(3, 2))
    result = export(model, example=torch.randn(2, 4, 3))
    assert result.inputs == ("input float32 [?, 4, 3]",)
    assert "Fixed sequence" in result.assumptions[0]


def test_a_frozen_batch_size_is_refused_and_the_previous_file_stays():
    model = Lambda(lambda net, x: torch.stack([net.fc(x[row]) for row in range(len(x))]), fc=nn.Linear(3, 2))
    Path("model.onnx").write_text("previous")
    with pytest.raises(LrxError, match="--fixed-batch"):
        export(model, "model.onnx")
    assert Path("model.onnx").read_text() == "previous"
    assert_matches(export(model, "model.onnx", fixed_batch=4).output, model, 4, 3)


def test_the_second_exporter_takes_over_without_a_sound(capfd):
    model = Lambda(lambda net, x: torch.fft.fft(net.fc(x)).real, fc=nn.Linear(3, 4))
    assert_matches(export(model).output, model, 5, 3)
    assert capfd.readouterr() == ("", "")


def test_a_bare_squeeze_spares_a_batch_of_one():
    model = Lambda(lambda net, x: net.fc(x.unsqueeze(-1).squeeze()).squeeze(), fc=nn.Linear(3, 1))
    x = torch.randn(1, 3)
    assert export(model).outputs == ("output float32 [?]",)
    np.testing.assert_allclose(run("model.onnx", input=x)[0], model(x).detach()[None], atol=1e-6, strict=True)


def test_a_recurrent_network():
    model = Lambda(
        lambda net, x: net.fc(net.lstm(x)[0][:, -1]), lstm=nn.LSTM(3, 4, batch_first=True), fc=nn.Linear(4, 2)
    )
    assert_matches(export(model).output, model, 5, 9, 3)


@pytest.mark.parametrize("taken", [lambda x: x.max() > 100, lambda x: 100 in x, lambda x: (x > 100).any().is_nonzero()])
def test_a_branch_on_values_is_refused_even_if_no_trial_takes_it(taken):
    model = Lambda(lambda net, x: -x if taken(x) else net.fc(x), fc=nn.Linear(3, 3))
    with pytest.raises(LrxError, match=r"reads the input's values in Python \(test_graphs.py"):
        export(model)


def test_a_model_that_stays_random_is_refused():
    with pytest.raises(LrxError, match="random even in eval mode"):
        export(Lambda(lambda net, x: F.dropout(net.fc(x)), fc=nn.Linear(3, 30)))


def test_the_opset_is_read_back(monkeypatch):
    monkeypatch.setattr(stages, "exporters_for", lambda _: [exporters.export_with_tracer])
    original = torch.onnx.export
    monkeypatch.setattr(torch.onnx, "export", lambda *args, **kwargs: original(*args, **kwargs | {"opset_version": 17}))
    with pytest.raises(LrxError, match="opset 17 instead of 20"):
        export(convnet())


def test_a_model_over_the_size_limit_gets_a_side_file(monkeypatch):
    monkeypatch.setattr(files, "SINGLE_FILE_LIMIT", 2**12)
    model = trained(nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64)))
    assert_matches(export(model).output, model, 5, 64)
    assert sorted(path.suffix for path in Path().iterdir()) == [".data", ".onnx"]


@pytest.mark.parametrize("task", ["regression", "binary"])
def test_a_training_table_s_scaling_is_stored(task):
    table = np.array([[1, 10, 0], [2, 30, 1], [6, 20, 1]], float)
    np.savetxt("train.csv", table, delimiter=",", header="a,b,y", comments="")
    export(nn.Linear(2, 1), standardize="train.csv", target="y", columns=["b", "a"], task=task)
    stored = {entry.key: entry.value for entry in onnx.load("model.onnx").metadata_props}
    preprocessing = json.loads(stored["lrx.preprocessing"])
    assert (stored["lrx.task"], json.loads(stored["lrx.input_shapes"])) == (task, {"input": [2]})
    assert (preprocessing["columns"], preprocessing["mean"]) == (["b", "a"], [20, 3])
    assert preprocessing.get("target_mean") == (pytest.approx(2 / 3) if task == "regression" else None)


def test_weight_standardisation_leaves_a_plain_convolution():
    def forward(net, x):
        weight = F.batch_norm(net.conv.weight.reshape(1, 4, -1), None, None, net.gain, training=True)
        return F.conv2d(x, weight.reshape_as(net.conv.weight))

    model = Lambda(forward, conv=nn.Conv2d(3, 4, 3), gain=nn.Parameter(torch.rand(4)))
    assert_matches(export(model).output, model, 2, 3, 32, 32)
    assert [(node.op_type, node.name) for node in onnx.load("model.onnx").graph.node] == [("Conv", "conv")]


def test_the_sizes_of_fixed_axes_are_not_computed_at_run_time():
    def forward(net, x):
        heads = net.fc(x).reshape(x.shape[0], x.shape[1], 2, 4).transpose(1, 2)
        return F.scaled_dot_product_attention(heads, heads, heads)

    model = Lambda(forward, fc=nn.Linear(3, 8))
    assert_matches(export(model, input_shape=(5, 3)).output, model, 4, 5, 3)
    assert not layers("model.onnx", "Sqrt", "Constant")
    assert len(layers("model.onnx", "Gather")) == 1  # the batch size


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(3, 3)

    def forward(self, x):
        y = -x if x.max() > 100 else self.fc(x)
        return {"out": y, "shifted": x + 1}


def test_torchscript_keeps_its_branches_and_may_return_a_dict():
    model = Branching()
    assert export(torch.jit.script(model)).outputs == ("out float32 [?, 3]", "shifted float32 [?, 3]")
    assert_matches("model.onnx", lambda x: model(x)["out"], 4, 3)
    np.testing.assert_array_equal(run("model.onnx", input=torch.full((1, 3), 200.0))[0], [[-200] * 3])
    (branch,) = layers("model.onnx", "If").values()
    inner = [node for body in branch.attribute for node in body.g.node if node.op_type == "Gemm"]
    assert [(node.name, node.input[1]) for node in inner] == [("fc", "fc.weight")]


def test_a_scripted_part_inside_an_ordinary_module():
    model = nn.Sequential(torch.jit.script(convnet()), nn.Linear(5, 2))
    assert_matches(export(model).output, model, 4, 3, 32, 32)
    assert list(layers("model.onnx", "Conv", "Gemm")) == ["0.0.0", "0.3", "1"]
