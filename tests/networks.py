"""PyTorch as the independent reference for MCBN."""

import copy

import numpy as np
import torch
from torch import nn


def norms(net):
    return {name: each for name, each in net.named_modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)}


def settled(net, x):
    """`net` in eval mode, with the running statistics of `x`."""
    for norm in norms(net).values():
        norm.momentum = 1.0
    with torch.no_grad():
        net.train()(torch.from_numpy(x))
    return net.eval()


def batch_statistics(net, x):
    """What each BatchNorm normalises `x` with in training mode."""
    net, found = copy.deepcopy(net).double().train(), {}

    def keep(name, values):
        flat = values.transpose(0, 1).flatten(1)
        found[f"{name}.mean"], found[f"{name}.var"] = flat.mean(1).numpy(), flat.var(1, correction=0).numpy()

    for name, norm in norms(net).items():
        norm.register_forward_pre_hook(lambda _, inputs, name=name: keep(name, inputs[0]))
    with torch.no_grad():
        net(torch.from_numpy(x).double())
    return found


def under_draw(net, stats, draw, x):
    """The float64 output of `net` with one recorded draw swapped in."""
    net = copy.deepcopy(net).double().eval()
    for name, norm in norms(net).items():
        if f"{name}.mean" in stats:
            norm.running_mean.copy_(torch.from_numpy(stats[f"{name}.mean"][draw]))
            norm.running_var.copy_(torch.from_numpy(stats[f"{name}.var"][draw]))
    with torch.no_grad():
        return net(torch.from_numpy(np.ascontiguousarray(x)).double()).numpy()
