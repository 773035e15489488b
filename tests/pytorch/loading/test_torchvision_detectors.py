"""A state dict must give the network that torchvision builds with pretrained weights, with nothing downloaded."""

import re

import pytest
import torch
from torch import nn
from torchvision import models
from torchvision.models import detection

from lrx.core.errors import LrxError
from lrx.pytorch.loading.load import load
from lrx.pytorch.loading.torch_model import LoadOptions


def pretrained(monkeypatch, name, **options):
    """torchvision's own builder, whose loading of the published weights is skipped."""
    with monkeypatch.context() as patch:
        patch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: {})
        patch.setattr(nn.Module, "load_state_dict", lambda *_: None)
        return models.get_model(name, **options).eval()


def loaded(name, **arguments):
    return load("weights.pth", LoadOptions(name, arguments))


def assert_same_features(ours, theirs):
    images = torch.rand(1, 3, 32, 32)
    with torch.no_grad():
        for actual, expected in zip(ours.backbone(images).values(), theirs.backbone(images).values(), strict=True):
            torch.testing.assert_close(actual, expected, rtol=0, atol=1e-4 * float(expected.abs().max()))


def test_ssdlite_from_an_imagenet_backbone_has_its_full_tail(monkeypatch):
    torch.manual_seed(0)
    name = "ssdlite320_mobilenet_v3_large"
    model = pretrained(monkeypatch, name, num_classes=4)
    torch.save(model.state_dict(), "weights.pth")
    assert_same_features(loaded(name).module, model)
    with pytest.raises(LrxError, match="holds the weights of a detector"):
        loaded(None)


def test_coco_weights_have_no_epsilon_and_old_layer_names(monkeypatch):
    torch.manual_seed(0)
    # A ResNet-50 of one narrow block in each stage is built much sooner.
    monkeypatch.setattr(
        detection.retinanet,
        "resnet50",
        lambda norm_layer, **_: models.ResNet(models.resnet.BasicBlock, [1] * 4, norm_layer=norm_layer),
    )
    name = "retinanet_resnet50_fpn"
    model = pretrained(monkeypatch, name, weights="COCO_V1")
    model.backbone.body.bn1.running_var.fill_(1e-5)
    state = {re.sub(r"(_blocks\.\d)\.0", r"\1", key): tensor for key, tensor in model.state_dict().items()}
    state = {re.sub(r"_head.conv.(\d).0", lambda new: f"_head.conv.{2 * int(new[1])}", k): t for k, t in state.items()}
    torch.save(state, "weights.pth")

    with pytest.raises(LrxError, match="do not show the epsilon"):
        loaded(name)
    source = loaded(name, weights="COCO_V1")
    assert_same_features(source.module, model)
    assert torch.equal(
        source.module.head.regression_head.conv[3][0].weight, state["head.regression_head.conv.6.weight"]
    )
    assert source.preprocessing.classes[:3] == ("__background__", "person", "bicycle")
