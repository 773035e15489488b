"""Tiny networks of varied kinds, with inputs for them."""

import warnings

import numpy as np
import torch
from torch import nn

from tests.graphs import normal


def unit(inputs, outputs, size=3, activation=nn.ReLU, **options):
    conv = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False, **options)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), activation())


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(unit(3, 16), nn.MaxPool2d(2))
        self.body = nn.Sequential(unit(16, 16), unit(16, 16, activation=nn.Identity))
        self.last = unit(16, 32, stride=2)
        self.fc = nn.Linear(32, 10)

    def features(self, x):
        x = self.stem(x)
        return self.last(torch.relu(x + self.body(x)))

    def forward(self, x):
        return self.fc(nn.functional.adaptive_avg_pool2d(self.features(x), 1).flatten(1))


class SeveralOutputs(Residual):
    def forward(self, x):
        features = self.features(x)
        return self.fc(features.mean((2, 3))).softmax(1), features


class Mobile(nn.Module):
    def __init__(self):
        super().__init__()
        self.expand = nn.Sequential(unit(3, 16, activation=nn.Hardswish), unit(16, 32, 1, nn.ReLU6))
        self.depthwise = unit(32, 32, activation=nn.Hardswish, groups=32)
        self.excite = nn.Sequential(nn.Conv2d(32, 8, 1), nn.ReLU(), nn.Conv2d(8, 32, 1), nn.Hardsigmoid())
        self.project = unit(32, 16, 1, nn.Identity)
        self.fc = nn.Linear(16 * 64, 10)

    def forward(self, x):
        x = self.depthwise(self.expand(x))
        return self.fc(self.project(x * self.excite(nn.functional.adaptive_avg_pool2d(x, 1))).flatten(1))


class Dense(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Conv2d(3, 16, 3, padding=1)
        self.grow = nn.ModuleList(
            nn.Sequential(nn.BatchNorm2d(width), nn.ReLU(), nn.Conv2d(width, 8, 3, padding=1)) for width in (16, 24)
        )
        self.head = nn.Sequential(nn.AvgPool2d(2), nn.Flatten(), nn.Linear(32 * 16, 10))

    def forward(self, x):
        x = self.stem(x)
        for layer in self.grow:
            x = torch.cat([x, layer(x)], 1)
        return self.head(x)


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.top = unit(3, 16)
        self.down = nn.Sequential(nn.MaxPool2d(2), unit(16, 32))
        self.up = nn.ConvTranspose2d(32, 16, 2, stride=2)
        self.head = nn.Sequential(unit(64, 16), nn.Conv2d(16, 4, 1))

    def forward(self, x):
        top = self.top(x)
        low = self.down(top)
        return self.head(torch.cat([top, self.up(low), nn.functional.interpolate(low, scale_factor=2.0)], 1))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(32)
        self.qkv = nn.Linear(32, 96)
        self.out = nn.Linear(32, 32)
        self.mlp = nn.Sequential(nn.LayerNorm(32), nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))

    def forward(self, x, mask=None):
        q, k, v = self.qkv(self.norm(x)).chunk(3, -1)
        scores = q @ k.transpose(1, 2) / 32**0.5
        x = x + self.out((scores if mask is None else scores + mask).softmax(-1) @ v)
        return x + self.mlp(x)


class ViT(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches = nn.Conv2d(3, 32, 4, stride=4)
        self.positions = nn.Parameter(torch.randn(1, 4, 32))
        self.block = Block()
        self.fc = nn.Linear(32, 10)

    def forward(self, x):
        return self.fc(self.block(self.patches(x).flatten(2).transpose(1, 2) + self.positions)[:, 0])


class Bert(nn.Module):
    def __init__(self):
        super().__init__()
        self.words = nn.Embedding(100, 32)
        self.block = Block()
        self.fc = nn.Linear(32, 3)

    def forward(self, ids, mask):
        x = self.words(ids)
        return self.fc(self.block(x, (1 - mask[:, None].to(x.dtype)) * torch.finfo(torch.float32).min)[:, 0])


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(12, 96)
        self.lstm = nn.LSTM(96, 32, batch_first=True)
        self.fc = nn.Linear(32, 5)

    def forward(self, x):
        return self.fc(self.lstm(self.embed(x))[0][:, -1])


def regressor():
    return nn.Sequential(
        nn.Linear(12, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Linear(64, 64), nn.Tanh(), nn.Linear(64, 1)
    )


def signals():
    layers = [nn.Conv1d(4, 32, 5), nn.BatchNorm1d(32), nn.ReLU(), nn.Conv1d(32, 32, 3, dilation=2), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(32 * 8, 5))


def floats(*shape):
    return lambda rows, seed: {"x": normal(rows, *shape, seed=seed)}


def texts(rows, seed):
    rng = np.random.default_rng(seed)
    return {
        "ids": rng.integers(100, size=(rows, 6)),
        "mask": (np.arange(6) < rng.integers(2, 7, (rows, 1))).astype(int),
    }


IMAGES = floats(3, 8, 8)
ARCHITECTURES = {
    "residual": (Residual, IMAGES),
    "fixed batch": (Residual, IMAGES),
    "several outputs": (SeveralOutputs, IMAGES),
    "mobile": (Mobile, IMAGES),
    "dense": (Dense, IMAGES),
    "unet": (UNet, IMAGES),
    "vit": (ViT, IMAGES),
    "bert": (Bert, texts),
    "regressor": (regressor, floats(12)),
    "conv1d": (signals, floats(4, 16)),
    "lstm": (Recurrent, floats(5, 12)),
}


def built(name):
    """The network, whose BatchNorms have seen some data, and the function that makes its inputs."""
    make, inputs = ARCHITECTURES[name]
    torch.manual_seed(0)
    net = make()
    for module in net.modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            module.momentum = 1.0
    with torch.no_grad():
        net(*map(torch.from_numpy, inputs(64, 9).values()))
    return net.eval(), inputs


def exported(name, path="model.onnx"):
    """As `built`, and writes the network with TorchScript's exporter, which takes a tenth of the other's time."""
    net, inputs = built(name)
    example = inputs(4, 0)
    outputs = ["y", "features"] if name == "several outputs" else ["y"]
    axes = None if name == "fixed batch" else {each: {0: "N"} for each in (*example, *outputs)}
    options = {"input_names": list(example), "output_names": outputs, "dynamic_axes": axes, "opset_version": 17}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(net, tuple(map(torch.from_numpy, example.values())), path, dynamo=False, **options)
    return net, inputs


def torch_outputs(net, feeds):
    with torch.no_grad():
        outputs = net(*map(torch.from_numpy, feeds.values()))
    return [each.numpy() for each in (outputs if isinstance(outputs, tuple) else [outputs])]


def unexplained(found, wanted):
    """The squared error as a share of the variance over the inputs."""
    return np.mean((found.astype(np.float64) - wanted) ** 2) / wanted.var(axis=0).mean()
