"""The model files that people have."""

import argparse
import json
import runpy
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
import torchvision
from torch import nn

from lrx.api.export import export
from lrx.core.errors import LrxError
from lrx.pytorch.loading.hubs import torchvision_models
from tests.pytorch.nets import assert_matches, convnet, run, trained

ARCH = "tests.pytorch.nets:convnet"
RESNET32 = Path(__file__).parents[3] / "samples" / "resnet32.py"
SCRIPT = """
import torch

class Net(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.fc = torch.nn.Linear(width, 2)

    def forward(self, x):
        return self.fc(x).tanh()

if __name__ == "__main__":
    net = Net(6)
    torch.save(net, "whole.pt")
    torch.save(net.state_dict(), "state.pt")
"""


def prefixed(state, prefix):
    return {prefix + name: tensor for name, tensor in state.items()}


def metadata(path):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}


def training_run(state):
    optimizer = torch.optim.Adam([nn.Parameter(torch.ones(2))])
    bookkeeping = {"args": argparse.Namespace(data=Path("data")), "best": np.float64(0.9), "curve": np.ones(3)}
    history = defaultdict(list, loss=[1.0])
    return {"model": state, "optimizer": optimizer.state_dict(), "history": history, "epoch": 3, **bookkeeping}


CHECKPOINTS = {
    "bare": lambda state: state,
    "parallel": lambda state: {"state_dict": prefixed(state, "module.")},
    "compiled": lambda state: {"model_state_dict": prefixed(state, "_orig_mod.module.")},
    "lightning": lambda state: {"state_dict": prefixed(state, "model.") | {"criterion.weight": torch.ones(5)}},
    "tuple": lambda state: (state, 3),
    "training run": training_run,
}


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("kind", CHECKPOINTS)
def test_weights_are_found_in_a_checkpoint(kind, zipped):
    model = convnet()
    torch.save(CHECKPOINTS[kind](model.state_dict()), "run é [1].pth.tar", _use_new_zipfile_serialization=zipped)
    result = export("run é [1].pth.tar", arch=ARCH)
    assert result.output == Path("run é [1].onnx")
    assert_matches(result.output, model, 4, 3, 32, 32)


class Tempered(nn.Linear):
    temperature = 1.0

    def get_extra_state(self):
        return {"temperature": self.temperature}

    def set_extra_state(self, state):
        self.temperature = state["temperature"]

    def forward(self, x):
        return super().forward(x) / self.temperature


def test_extra_state_is_loaded_with_the_weights():
    model = Tempered(3, 2)
    sizes = {"in_features": 3, "out_features": 2}
    model.temperature = 5.0
    torch.save({"model": prefixed(model.state_dict(), "module.")}, "model.pt")
    assert_matches(export("model.pt", arch=f"{__name__}:Tempered", arch_args=sizes).output, model, 4, 3)


@pytest.mark.parametrize("model", [nn.Linear(3, 2, device="meta"), nn.LazyLinear(2)])
def test_a_module_without_values_is_refused(model):
    torch.save(model, "model.pt")
    for given in (model, "model.pt"):
        with pytest.raises(LrxError, match="weight has no values"):
            export(given, input_shape=[3], trust=True)


def test_weights_without_values_are_refused():
    torch.save(convnet().to("meta").state_dict(), "model.pt")
    with pytest.raises(LrxError, match=r"could not be loaded.*0\.0\.weight.*meta tensor"):
        export("model.pt", arch=ARCH)


def test_safetensors_in_half_precision():
    model = convnet().half()
    safetensors.torch.save_model(model, "model.safetensors")
    assert_matches(export("model.safetensors", arch=ARCH).output, model.float(), 4, 3, 32, 32)


def test_a_module_saved_training_on_a_gpu_in_half_precision_inside_dataparallel(monkeypatch):
    model = convnet().half().train()
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
        torch.save(nn.DataParallel(model), "model.pt")
    result = export("model.pt")
    assert any("float16" in remark for remark in result.assumptions)
    assert_matches(result.output, model.cpu().float().eval(), 4, 3, 32, 32)  # DataParallel takes a GPU if there is one


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda state: {k: v for k, v in state.items() if k != "3.bias"}, r"1 missing from the file \(3.bias\)"),
        (lambda state: prefixed(state, "backbone.") | {"head.weight": torch.ones(2)}, "not in the model.*--key"),
        (lambda state: convnet(7).state_dict(), r"3.weight is \[7, 4\] in the file and \[5, 4\].*--arch-args"),
    ],
)
def test_no_layer_is_left_random_or_dropped(change, complaint):
    torch.save(change(convnet().state_dict()), "model.pt")
    with pytest.raises(LrxError, match=complaint):
        export("model.pt", arch=ARCH)


@pytest.mark.parametrize("nested", [True, False])
def test_key_chooses_among_several_models(nested):
    states = {"teacher": convnet().state_dict(), "student": (student := convnet()).state_dict()}
    flat = prefixed(states["teacher"], "teacher.") | prefixed(states["student"], "student.")
    torch.save(states if nested else flat, "model.pt")
    with pytest.raises(LrxError, match="--key"):
        export("model.pt", arch=ARCH)
    assert_matches(export("model.pt", arch=ARCH, key="student").output, student, 4, 3, 32, 32)


def test_a_torchvision_state_dict_needs_no_arch_whatever_its_classes():
    model = trained(torchvision.models.squeezenet1_1(num_classes=7))
    torch.save({"state_dict": prefixed(model.state_dict(), "model.")}, "model.ckpt")
    result = export("model.ckpt", input_shape=(3, 32, 32))
    assert result.architecture == "squeezenet1_1"
    assert "Assumed torchvision's squeezenet1_1" in result.assumptions[0]
    assert_matches(result.output, model, 4, 3, 32, 32)


@pytest.mark.parametrize("name", ["regnet_x_400mf", "mnasnet0_5", "shufflenet_v2_x1_0", "mobilenet_v3_small"])
def test_a_recognised_architecture_computes_what_the_original_does(name):
    model = trained(torchvision.models.get_model(name, num_classes=3))
    source = torchvision_models.recognise(dict(model.state_dict()), {})
    x = torch.randn(1, 3, 32, 32)
    assert source.architecture == name
    assert torch.equal(source.module.eval()(x), model(x))


def test_a_whole_vision_transformer_needs_no_flag():
    model = torchvision.models.VisionTransformer(16, 8, 1, 2, 8, 16, num_classes=3).eval()
    nn.init.normal_(model.heads.head.weight)
    torch.save(model, "model.pt")
    result = export("model.pt")
    assert result.inputs == ("input float32 [?, 3, 16, 16]",)
    assert_matches("model.onnx", model, 5, 3, 16, 16)
    graph = onnx.load("model.onnx").graph
    weights = {tensor.name for tensor in graph.initializer}
    linear = [node.name for node in graph.node if node.op_type in ("Gemm", "MatMul") and node.input[1] in weights]
    block = ("self_attention.in_proj", "self_attention.out_proj", "mlp.0", "mlp.3")
    assert linear == [*(f"encoder.layers.encoder_layer_0.{name}" for name in block), "heads.head"]
    assert [node.op_type for node in graph.node].count("Gelu") == 1


def test_recorded_outputs_expose_a_stride_that_the_weights_hide():
    model = convnet()
    x = torch.randn(4, 3, 8, 8)
    torch.save(model.state_dict(), "model.pt")
    np.savez("same.npz", x=x, output=model(x).detach())
    model[0][0].stride = (3, 3)
    np.savez("strided.npz", x=x, output=model(x).detach())
    with pytest.raises(LrxError, match="does not reproduce the example"):
        export("model.pt", arch=ARCH, example="strided.npz")
    assert not Path("model.onnx").exists()
    assert (
        "The model reproduces the outputs in the example."
        in export("model.pt", arch=ARCH, example="same.npz").assumptions
    )


def test_a_class_from_main_and_arch_args():
    Path("train.py").write_text(SCRIPT)
    runpy.run_path("train.py", run_name="__main__")
    with pytest.raises(LrxError, match=r"__main__\.Net.*--arch FILE\.py:Net"):
        export("whole.pt")
    with pytest.raises(LrxError, match=r"--arch FILE\.py:Net"):
        export("whole.pt", trust=True)
    with pytest.raises(LrxError, match=r"width.*--arch-args"):
        export("state.pt", arch="train.py:Net")
    state = torch.load("state.pt")
    for file, options in [("whole.pt", {}), ("whole.pt", {"trust": True}), ("state.pt", {"arch_args": {"width": 6}})]:
        output = export(file, arch="train.py:Net", **options).output
        assert_matches(output, lambda x: (x @ state["fc.weight"].T + state["fc.bias"]).tanh(), 4, 6)


@pytest.mark.parametrize("trust", [False, True])
def test_a_class_is_not_taken_for_the_torch_class_of_the_same_name(trust):
    Path("train.py").write_text(SCRIPT.replace("Net", "Linear"))
    runpy.run_path("train.py", run_name="__main__")
    state = torch.load("state.pt")
    output = export("whole.pt", arch="train.py:Linear", trust=trust).output
    assert_matches(output, lambda x: (x @ state["fc.weight"].T + state["fc.bias"]).tanh(), 4, 6)


def test_a_builder_may_import_its_neighbours_when_it_is_called():
    Path("src").mkdir()
    Path("src/late_layers.py").write_text("from torch.nn import Linear")
    Path("src/net.py").write_text("def build():\n    import late_layers\n    return late_layers.Linear(3, 2)")
    torch.save((model := nn.Linear(3, 2)).state_dict(), "model.pt")
    assert_matches(export("model.pt", arch="src/net.py:build").output, model, 4, 3)


def test_the_sample_resnet32():
    from samples.resnet32 import resnet32

    model = trained(resnet32())
    torch.save({"state_dict": prefixed(model.state_dict(), "module.")}, "resnet32.th")
    result = export("resnet32.th", arch=f"{RESNET32}:resnet32")
    assert (result.batchnorms, result.inputs) == (31, ("input float32 [?, 3, 32, 32]",))
    assert_matches(result.output, model, 2, 3, 32, 32)


@pytest.mark.parametrize("capture", [torch.jit.script, lambda model: torch.jit.trace(model, torch.randn(1, 3, 8, 8))])
def test_torchscript(capture):
    model = convnet()
    torch.jit.save(capture(model), "model.pt")
    assert export("model.pt", trust=True).batchnorms == 1
    assert {"0.0", "0.1", "3"} <= {node.name for node in onnx.load("model.onnx").graph.node}
    assert_matches("model.onnx", model, 5, 3, 32, 32)


@pytest.mark.parametrize(
    "save",
    [
        lambda model, x: torch.jit.save(torch.jit.trace(model, x, check_trace=False), "model.pt2"),
        lambda model, x: torch.export.save(torch.export.export(model, (x,)), "model.pt2"),
    ],
)
def test_a_capture_made_in_training_mode_is_refused(save):
    save(convnet().train(), torch.randn(2, 3, 8, 8))
    with pytest.raises(LrxError, match="training mode"):
        export("model.pt2", trust=True)


def test_a_part_traced_in_training_mode_is_refused():
    part = torch.jit.trace(convnet().train(), torch.randn(2, 3, 8, 8), check_trace=False)
    with pytest.raises(LrxError, match="training mode"):
        export(nn.Sequential(part, nn.Linear(5, 2)))


def test_torchscript_without_a_forward_is_refused():
    torch.jit.save(torch.jit.script(nn.ModuleList([nn.Linear(2, 2)])), "model.pt")
    with pytest.raises(LrxError, match="no forward method"):
        export("model.pt", trust=True)


def test_torch_export_archives_keep_their_batch_axis():
    model = convnet()
    x = torch.randn(4, 3, 8, 8)
    torch.export.save(torch.export.export(model, (x,)), "static.pt2")
    torch.export.save(torch.export.export(model, (x,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)), "free.pt2")
    static = export("static.pt2", trust=True)
    assert (static.inputs, static.batchnorms) == (("input float32 [4, 3, 8, 8]",), 1)
    assert "fixes the batch size at 4" in static.assumptions[0]
    assert_matches(static.output, model, 4, 3, 8, 8)
    assert_matches(export("free.pt2", trust=True).output, model, 7, 3, 8, 8)


def test_a_transformers_text_folder_takes_any_length():
    transformers = pytest.importorskip("transformers")
    labels = {0: "bad", 1: "good"}
    config = transformers.DistilBertConfig(vocab_size=50, dim=8, n_layers=1, n_heads=2, hidden_dim=16, id2label=labels)
    model = transformers.DistilBertForSequenceClassification(config).eval()
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.5)
    model.save_pretrained("reviews")
    result = export("reviews")
    assert result.inputs == ("input_ids int64 [?, ?]", "attention_mask int64 [?, ?]")
    assert json.loads(metadata("reviews.onnx")["lrx.preprocessing"]) == {"classes": ["bad", "good"]}
    feeds = {"input_ids": torch.randint(50, (5, 11)), "attention_mask": torch.ones(5, 11, dtype=torch.int64).tril(3)}
    np.testing.assert_allclose(run("reviews.onnx", **feeds)[0], model(**feeds).logits.detach(), atol=1e-5)


def test_a_transformers_image_folder_brings_its_preprocessing():
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], layer_type="basic")
    model = trained(transformers.ResNetForImageClassification(config))
    model.save_pretrained("net")
    processor = {"size": {"shortest_edge": 28}, "crop_pct": 0.875, "resample": 3}
    Path("net/preprocessor_config.json").write_text(json.dumps(processor | {"image_mean": [0.4], "image_std": [0.2]}))
    assert_matches(export("net").output, lambda x: model(x).logits, 2, 3, 28, 28)
    stored = json.loads(metadata("net.onnx")["lrx.preprocessing"])
    geometry = {"resize": 32, "interpolation": "bicubic", "crop_rounding": "down"}
    assert stored == {"version": 2, "mean": [0.4] * 3, "std": [0.2] * 3, **geometry}


def test_a_timm_folder_brings_its_preprocessing_and_an_architecture_does_not():
    timm = pytest.importorskip("timm")
    model = trained(timm.create_model("test_resnet", num_classes=2))
    timm.models.save_for_hf(model, "net", model_config={"label_names": ["cat", "dog"]}, safe_serialization=True)
    assert_matches(export("net").output, model, 2, 3, 160, 160)
    stored = json.loads(metadata("net.onnx")["lrx.preprocessing"])
    expected = model.pretrained_cfg
    assert (stored["classes"], stored["mean"]) == (["cat", "dog"], list(expected["mean"]))
    assert stored["resize"] == timm.data.create_transform(160, crop_pct=expected["crop_pct"]).transforms[0].size
    export("net/model.safetensors", arch="timm:test_resnet", input_shape=(3, 32, 32))
    assert metadata("model.onnx")["lrx.preprocessing"] == "{}"
    assert_matches("model.onnx", model, 2, 3, 32, 32)
    Path("net/config.json").write_text('{"architecture": "test_resnet"}')
    assert metadata(export("net").output)["lrx.preprocessing"] == "{}"


@pytest.mark.parametrize(("side", "options", "expected"), [(80, {}, 84), (320, {}, 336), (80, {"resize": 90}, 90)])
def test_another_input_size_keeps_the_model_s_crop_fraction(side, options, expected):
    timm = pytest.importorskip("timm")
    timm.models.save_for_hf(timm.create_model("test_resnet"), "net", safe_serialization=True)  # 168, cropped to 160
    stored = metadata(export("net", input_shape=(3, side, side), **options).output)
    assert json.loads(stored["lrx.preprocessing"])["resize"] == expected


@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        lambda state, path: torch.save(state, path, _use_new_zipfile_serialization=False),
        safetensors.torch.save_file,
    ],
)
def test_a_truncated_file_says_so(save):
    save(convnet().state_dict(), "model.pt")
    Path("model.pt").write_bytes(Path("model.pt").read_bytes()[:-40])
    with pytest.raises(LrxError, match="truncated"):
        export("model.pt", arch=ARCH)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, "fit no torchvision model.*--arch"),
        ({"arch": "resnet5"}, "Did you mean resnet50"),
        ({"arch": "absent.py:Net"}, "absent.py: no such file"),
        ({"arch": "tests.pytorch.nets:absent"}, "no class or function named absent"),
        ({"arch": ARCH, "input_shape": (4, 8, 8)}, "fails in PyTorch.*--input-shape"),
        ({"arch": ARCH, "input_shape": (3, 2**30, 2**30), "seed": 2**70}, "does not fit in memory"),
        ({"arch": ARCH, "resize": 8}, "--resize 8.*32 or more"),
        ({"arch": ARCH, "output": "model.pt"}, "would be overwritten"),
        ({"arch": ARCH, "mean": (1, 2), "std": (1, 2)}, "--mean: has 2 values"),
    ],
)
def test_a_mistake_names_its_cause(options, complaint):
    torch.save(convnet().state_dict(), "model.pt")
    with pytest.raises(LrxError, match=complaint):
        export("model.pt", **options)
    assert [path.name for path in Path().iterdir()] == ["model.pt"]


def test_an_onnx_file_is_said_to_need_no_export():
    with pytest.raises(LrxError, match="is an ONNX file already"):
        export(export(convnet()).output)


def test_a_state_dict_in_memory_is_not_taken_for_a_path():
    with pytest.raises(LrxError, match=r"a path or a torch\.nn\.Module, not OrderedDict"):
        export(convnet().state_dict())


def test_options_without_effect_are_reported():
    torch.save(convnet(), "whole.pt")
    torch.jit.save(torch.jit.script(convnet()), "script.pt")
    torch.export.save(torch.export.export(nn.Linear(3, 2), (torch.randn(2, 3),)), "archive.pt2")
    assert export("whole.pt", arch="resnet18").assumptions[0].startswith("Ignored --arch:")
    assert export("script.pt", arch=ARCH, key="ema", trust=True).assumptions[0].startswith("Ignored --arch and --key:")
    assert export("archive.pt2", input_shape=[4], trust=True).assumptions[0].startswith("Ignored --input-shape:")


def test_a_convolutional_network_exports_silently_and_without_importing_onnxscript():
    torch.save(convnet(), "model.pt")
    script = """
import sys
from lrx.api.export import export
export("model.pt", input_shape=(3, 32, 32))
assert "onnxscript" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
