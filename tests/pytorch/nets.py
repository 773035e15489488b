"""Tiny networks, and the comparison of a file in plain ONNX Runtime with PyTorch."""

import numpy as np
import onnxruntime
import torch
from torch import nn


def trained(module):
    """`module` in eval mode, with BatchNorm statistics that differ from their initial values."""
    for layer in module.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.running_mean.normal_(0, 0.2)
            layer.running_var.uniform_(0.5, 1.5)
    return module.eval()


def convnet(classes=5):
    """Built from torch.nn alone, so it loads without --trust."""
    features = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.5))
    return trained(nn.Sequential(features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, classes)))


class Lambda(nn.Module):
    """`function(self, x)`, with `layers` as attributes."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)

    def forward(self, x):
        return self.function(self, x)


def run(path, **feeds):
    session = onnxruntime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    return session.run(None, {name: tensor.numpy() for name, tensor in feeds.items()})


def assert_matches(path, module, *shape):
    x = torch.randn(*shape)
    with torch.no_grad():
        np.testing.assert_allclose(run(path, input=x)[0], module(x).numpy(), rtol=1e-3, atol=1e-5)
