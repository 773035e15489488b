"""Weights that are pruned, normalised, tied, frozen, or saved beside tensors that no layer uses."""

import onnx
import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional as F
from torch.nn.utils import parametrizations, prune

from lrx.api.export import export
from lrx.core.errors import LrxError
from lrx.pytorch.loading.hubs import torchvision_models
from tests.pytorch.nets import Lambda, assert_matches, convnet, run, trained

ARCH = "tests.pytorch.nets:convnet"


def pruned(layer):
    prune.l1_unstructured(layer, "weight", 0.3)
    prune.ln_structured(layer, "weight", 1, n=2, dim=0)


@pytest.mark.filterwarnings("ignore:.*weight_norm.*deprecated")
@pytest.mark.parametrize(
    ("change", "whole"),
    [
        (pruned, False),
        (pruned, True),
        (nn.utils.weight_norm, False),
        (nn.utils.weight_norm, True),
        (lambda layer: nn.utils.weight_norm(layer, dim=None), False),
        (lambda layer: parametrizations.weight_norm(layer, dim=1), False),
    ],
)
def test_a_weight_in_two_parts_is_stored_as_one(change, whole):
    model = convnet()
    change(model[0][0])
    change(model[3])
    for parameter in model.parameters():  # as training would, after the weights were last computed
        parameter.data += torch.rand_like(parameter)
    torch.save(model if whole else {f"module.{key}": value for key, value in model.state_dict().items()}, "model.pt")
    result = export("model.pt", arch=None if whole else ARCH)
    assert_matches(result.output, model, 4, 3, 32, 32)
    assert result.weights == export(convnet(), "plain.onnx").weights


def test_a_pruned_torchvision_model_is_recognised():
    model = torchvision.models.squeezenet1_1(num_classes=3).eval()
    for layer in (model.features[3].squeeze, model.classifier[1]):
        prune.random_unstructured(layer, "weight", 0.5)
    x = torch.randn(1, 3, 32, 32)
    assert torch.equal(torchvision_models.recognise(dict(model.state_dict()), {}).module.eval()(x), model(x))


UNUSED = {
    "underscores": lambda state: {"ema_" + key.replace(".", "_"): value * 2 for key, value in state.items()},
    "no dots": lambda state: (
        {"model_ema." + key.replace(".", ""): value * 2 for key, value in state.items()}
        | {"model_ema.decay": torch.tensor(0.9)}
    ),
    "suffix": lambda state: {key + "_ema": value * 2 for key, value in state.items()},
    "prefix": lambda state: {"ema.module." + key: value * 2 for key, value in state.items()},
    "thop": lambda _: {"total_ops": torch.zeros(1), "0.0.total_params": torch.zeros(1)},
    "training": lambda _: {"criterion.weight": torch.ones(5), "global_step": torch.tensor(7)},
}


@pytest.mark.parametrize("kind", UNUSED)
def test_tensors_that_no_layer_uses_are_left_out_and_named(kind):
    model = convnet()
    extra = UNUSED[kind](model.state_dict())
    torch.save(extra | model.state_dict(), "model.pt")
    result = export("model.pt", arch=ARCH)
    assert_matches(result.output, model, 4, 3, 32, 32)
    assert "no layer computes with" in result.assumptions[0]


@pytest.mark.parametrize(
    "extra",
    [
        {"4.weight": torch.ones(5, 5)},
        {"temperature": torch.tensor(2.0)},
        {"ema.3.weight": torch.ones(5, 4)},  # one layer, and no copy of the model
        {"3.weight_mask": torch.ones(5, 4)},
    ],
)
def test_a_tensor_that_may_belong_to_a_layer_is_refused(extra):
    torch.save(convnet().state_dict() | extra, "model.pt")
    with pytest.raises(LrxError, match="1 not in the model"):
        export("model.pt", arch=ARCH)


class Positions(nn.Linear):
    def __init__(self):
        super().__init__(3, 3)
        self.register_buffer("offsets", torch.arange(3), persistent=False)


def test_a_buffer_that_the_model_builds_itself_must_agree_with_the_file():
    model = Positions()
    torch.save(model.state_dict() | {"offsets": torch.arange(3)}, "same.pt")
    torch.save(model.state_dict() | {"offsets": torch.ones(3)}, "other.pt")
    assert_matches(export("same.pt", arch=f"{__name__}:Positions").output, model, 4, 3)
    with pytest.raises(LrxError, match=r"not in the model \(offsets\)"):
        export("other.pt", arch=f"{__name__}:Positions")


@pytest.mark.usefixtures("each_exporter")
def test_a_tied_embedding_is_stored_once():
    def forward(net, ids):
        return net.head(net.embed(ids).reshape(ids.shape[0], -1, 8))

    model = Lambda(forward, embed=nn.Embedding(100, 8), head=nn.Linear(8, 100, bias=False))
    model.head.weight.data = model.embed.weight.data
    ids = torch.randint(100, (3, 5))
    result = export(model, example=ids)
    assert result.weights == 800
    assert "head" in {node.name for node in onnx.load(result.output).graph.node}
    torch.testing.assert_close(torch.from_numpy(run(result.output, input=ids)[0]), model(ids).detach())


@pytest.mark.usefixtures("each_exporter")
@pytest.mark.parametrize("shape", [(20,), (2, 20)])
def test_a_tied_autoencoder_is_stored_once(shape):
    model = Lambda(lambda net, x: F.linear(net.fc(x).relu(), net.fc.weight.t()), fc=nn.Linear(20, 6, bias=False))
    result = export(model, input_shape=shape)
    assert result.weights == 120
    assert_matches(result.output, model, 4, *shape)


@pytest.mark.usefixtures("each_exporter")
def test_a_frozen_batchnorm_becomes_a_batchnormalization_node():
    class Shifted(torchvision.ops.FrozenBatchNorm2d):
        def forward(self, x):
            return super().forward(x) + 1

    model = nn.Sequential(nn.Conv2d(3, 4, 1), torchvision.ops.FrozenBatchNorm2d(4, eps=0.1), Shifted(4))
    for buffer in model.buffers():
        buffer.uniform_(0.5, 2)
    result = export(model, input_shape=(3, 4, 4))
    assert [node.name for node in onnx.load(result.output).graph.node if node.op_type == "BatchNormalization"] == ["1"]
    assert_matches(result.output, model, 5, 3, 4, 4)


def test_transform_input_is_asked_for():
    model = trained(torchvision.models.GoogLeNet(3, aux_logits=False, transform_input=True, init_weights=False))
    state = dict(model.state_dict())
    with pytest.raises(LrxError, match=r'--arch-args \'{"transform_input": true}\''):
        torchvision_models.recognise(state, {})
    x = torch.randn(1, 3, 32, 32)
    assert torch.equal(torchvision_models.recognise(state, {"transform_input": True}).module.eval()(x), model(x))
