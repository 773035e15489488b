"""What the benchmarks compare lrx with: the tightest loops that PyTorch allows, and a fair way to time both sides."""

import copy
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import nn
from torchvision import transforms

MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
LAYOUTS = {"channels-first": torch.contiguous_format, "channels-last": torch.channels_last}
PRECISIONS = {"fp32": torch.float32, "fp16": torch.float16}


def take_turns(rounds, **contenders):
    """Each contender's shortest time in seconds. They run in turn, so that other load meets them alike."""
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, contender in contenders.items():
            start = time.perf_counter()
            contender()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def row(what, ours, theirs=None, alternative=""):
    compared = f"{theirs:.3f} | {theirs / ours:.2f}" if theirs else " | "
    print(f"| {what} | {ours:.3f} | {alternative} | {compared} |", flush=True)


def race(rounds, **contenders):
    """Each contender's shortest time, and its last answer, which shows that the sides did the same job."""
    answers = {}

    def run(name):
        answers[name] = contenders[name]()

    return take_turns(rounds, **{name: partial(run, name) for name in contenders}), answers


def fastest_layout(device, dtype=torch.float32):
    """For PyTorch's convolutions."""
    return torch.channels_last if device == "cpu" or dtype == torch.float16 else torch.contiguous_format


def on_device(net, device, layout=None, dtype=torch.float32):
    """TF32 is off, as it is in lrx."""
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    return net.eval().to(device, dtype, memory_format=layout or fastest_layout(device, dtype))


def batchnorms(net):
    return {name: each for name, each in net.named_modules() if isinstance(each, nn.BatchNorm2d)}


class SwappingLoop:
    """MCBN as mcbn-pytorch does it, with the bank on the device and nothing copied: a draw is a set of views."""

    def __init__(self, net, stats, device, layout=None, dtype=torch.float32):
        self.device = device
        self.dtype = dtype
        self.layout = layout or fastest_layout(device, dtype)
        self.net = net = on_device(copy.deepcopy(net), device, layout, dtype)
        bank = {name: torch.from_numpy(stats[name]).to(device, dtype) for name in stats["names"]}
        self.draws = [
            [(norm._buffers, bank[f"{name}.mean"][i], bank[f"{name}.var"][i]) for name, norm in batchnorms(net).items()]
            for i in range(len(stats[stats["names"][0]]))
        ]

    @torch.inference_mode()
    def __call__(self, x, passes, batch_size=32):
        batches = torch.from_numpy(x).to(self.device).to(self.dtype, memory_format=self.layout).split(batch_size)
        total = 0
        for draw in self.draws[:passes]:
            for buffers, mean, var in draw:
                buffers["running_mean"] = mean
                buffers["running_var"] = var
            total = total + torch.cat([self.net(batch) for batch in batches]).float().softmax(1)
        return (total / passes).cpu().numpy()


class ListedImages(torch.utils.data.Dataset):
    """The images of a list of "path, label" lines, with torchvision's usual preprocessing."""

    def __init__(self, listing, limit=None):
        self.folder = Path(listing).parent
        lines = Path(listing).read_text().splitlines()
        self.rows = [line.split(",") for line in lines if line.strip()][:limit]
        steps = [
            transforms.Resize(256),
            transforms.CenterCrop(224),
            transforms.ToTensor(),
            transforms.Normalize(MEAN, STD),
        ]
        self.transform = transforms.Compose(steps)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        path, label = self.rows[index]
        return self.transform(Image.open(self.folder / path).convert("RGB")), int(label)


def loader(data, device, batch_size=None):
    """Small batches are the faster on a CPU, for PyTorch too."""
    images = isinstance(data, ListedImages)
    cpu = device == "cpu"
    batch_size = batch_size or (8 if images and cpu else 64)
    return torch.utils.data.DataLoader(data, batch_size, num_workers=(1 if cpu else 8) * images, pin_memory=not cpu)


@torch.inference_mode()
def validate(net, data, device, layout=None, dtype=torch.float32):
    """Top-1 in percent."""
    layout = layout or fastest_layout(device, dtype)
    net = on_device(net, device, layout, dtype)
    batches = ((x.to(device).to(dtype, memory_format=layout), y) for x, y in loader(data, device))
    hits = sum(int((net(x).argmax(1).cpu() == y).sum()) for x, y in batches)
    return 100 * hits / len(data)


def truncate(layer, rank):
    """The linear layer as a pair, by torch.linalg.svd."""
    u, s, vt = torch.linalg.svd(layer.weight.detach(), full_matrices=False)
    first = nn.Linear(layer.in_features, rank, bias=False)
    second = nn.Linear(rank, layer.out_features)
    first.weight.data = s[:rank, None] * vt[:rank]
    second.weight.data = u[:, :rank].contiguous()
    second.bias = layer.bias
    return nn.Sequential(first, second)


def trained_resnet32(folder):
    sys.path.append(str(Path(__file__).parents[1]))
    from resnet32 import resnet32

    net = resnet32()
    state = torch.load(next(folder.glob("*.th")), map_location="cpu")["state_dict"]
    net.load_state_dict({key.removeprefix("module."): value for key, value in state.items()})
    return net


def cifar(path, rows):
    """Normalised images [N, 3, 32, 32] and their labels."""
    with np.load(path) as data:
        x = data["x"][rows]
        y = data["y"][rows]
    return np.ascontiguousarray(((x / 255 - MEAN) / STD).transpose(0, 3, 1, 2), np.float32), y
