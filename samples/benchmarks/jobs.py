"""One job of commands.py, done by lrx's Python function or by the best alternative, in the current folder.

Each job imports what it needs and returns the call to be timed, so that start-up is told from work.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

PASSES = 4
DRAWS = 4


def make(name, listing, limit):
    """Write a workload's model.pt and workload.json."""
    import torch

    sys.path.append(str(Path(__file__).parents[1]))
    if name == "small":
        import digits

        digits.prepare(Path())
        settings = {"shape": [1, 8, 8], "data": "test.npz", "limit": None, "layer": "fc1", "ranks": [64, 32, 16]}
    else:
        import torchvision

        torch.manual_seed(0)
        torch.save(torchvision.models.resnet34(zero_init_residual=True).eval(), "model.pt")
        settings = {
            "shape": [3, 224, 224],
            "data": listing,
            "limit": int(limit),
            "layer": "fc",
            "ranks": [300, 200, 100],
        }
    Path("workload.json").write_text(json.dumps(settings))


def lrx_arguments(job, w):
    """The keywords of the function, which commands.py also spells as flags."""
    data = {"data": w.data, "limit": w.limit, "device": w.device}
    return {
        "export": {"model": "model.pt", "input_shape": w.shape, "normalize": "imagenet" if w.limit else None},
        "inspect": {"model": "model.onnx"},
        "rewrite": {"model": "model.onnx", "rank": w.ranks[1], "output": "small.onnx"},
        "check": {"model": "model.onnx", **data},
        "check --against": {"model": "small.onnx", "against": "model.onnx", **data},
        "sweep": {"model": "model.onnx", "ranks": w.ranks, **data},
        "record": {"model": "model.onnx", "draws": DRAWS, "raw": True, "output": "stats.npz", **data},
        "sample": {"model": "model.onnx", "stats": "stats.npz", "passes": PASSES, **data},
        "bundle": {"model": "model.onnx", "stats": "stats.npz", "passes": PASSES},
        "bench": {"model": "small.onnx", "against": "model.onnx", "seconds": 0, "device": w.device},
    }[job]


def with_lrx(job, w):
    import lrx

    return partial(getattr(lrx, job.split()[0]), **lrx_arguments(job, w))


def saved_model():
    import torch

    return torch.load("model.pt", weights_only=False)


def dataset(w):
    import loops
    import numpy as np
    import torch

    if w.limit:
        return loops.ListedImages(w.data, w.limit)
    return torch.utils.data.TensorDataset(*(torch.from_numpy(np.load(w.data)[key]) for key in "xy"))


def torch_export(w):
    import torch

    example = (torch.randn(2, *w.shape),)
    free = ({0: "batch"},)
    return lambda: torch.onnx.export(saved_model(), example, "theirs.onnx", dynamic_shapes=free)


def torch_flops(w):
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    def count():
        with torch.no_grad(), FlopCounterMode(display=False):
            saved_model()(torch.randn(1, *w.shape))

    return count


def truncated_model(w, rank):
    import loops

    net = saved_model()
    setattr(net, w.layer, loops.truncate(getattr(net, w.layer), rank))
    return net


def torch_svd(w):
    import loops

    return lambda: loops.torch.save(truncated_model(w, w.ranks[1]), "theirs.pt")


def torch_validate(w):
    import loops

    return lambda: loops.validate(saved_model(), dataset(w), w.device)


def torch_sweep(w):
    import loops

    return lambda: [loops.validate(truncated_model(w, rank), dataset(w), w.device) for rank in w.ranks]


def polygraphy_compare(w):
    """Polygraphy reads no images, so PyTorch feeds it those; an .npz needs only NumPy."""
    import numpy as np
    import onnxruntime
    from polygraphy.backend.onnxrt import OnnxrtRunner, SessionFromOnnx
    from polygraphy.comparator import Comparator, CompareFunc
    from polygraphy.logger import G_LOGGER

    loops = __import__("loops") if w.limit else None
    G_LOGGER.module_severity = G_LOGGER.ERROR
    if w.device != "cpu":
        onnxruntime.preload_dlls()

    def compare():
        batches = (x.numpy() for x, _ in loops.loader(dataset(w), w.device)) if loops else [np.load(w.data)["x"]]
        runners = [
            OnnxrtRunner(SessionFromOnnx(path, providers=[w.device[:4]]), path) for path in ("small.onnx", "model.onnx")
        ]
        results = Comparator.run(runners, data_loader=[{"input": x} for x in batches])
        Comparator.compare_accuracy(results, compare_func=CompareFunc.simple(atol=1e9))

    return compare


def uncertainty_record(w):
    import loops
    from torch_uncertainty.post_processing import MCBatchNorm

    def record():
        wrapped = MCBatchNorm(loops.on_device(saved_model(), w.device), DRAWS, device=w.device)
        with loops.torch.no_grad():
            wrapped.fit(loops.loader(dataset(w), w.device, 32))
        loops.torch.save((wrapped, wrapped.mc_batch_norm_layers), "theirs.stats.pt")

    return record


def uncertainty_sample(w):
    import loops
    import torch
    import torch_uncertainty.post_processing  # noqa: F401

    @torch.inference_mode()
    def sample():
        wrapped, layers = torch.load("theirs.stats.pt", weights_only=False)
        wrapped.mc_batch_norm_layers = layers
        for x, _ in loops.loader(dataset(w), w.device):
            logits = wrapped(x.to(w.device, memory_format=loops.fastest_layout(w.device)))
            logits.softmax(1).view(PASSES, len(x), -1).mean(0).cpu()

    return sample


ALTERNATIVES = {
    "export": ("`torch.onnx.export`", torch_export),
    "inspect": ("PyTorch's FlopCounterMode", torch_flops),
    "rewrite": ("`torch.linalg.svd`, `torch.save`", torch_svd),
    "check": ("PyTorch eager", torch_validate),
    "check --against": ("Polygraphy", polygraphy_compare),
    "sweep": ("PyTorch eager, for each rank", torch_sweep),
    "record": ("torch-uncertainty", uncertainty_record),
    "sample": ("torch-uncertainty", uncertainty_sample),
    "bundle": None,
    "bench": None,
}


def workload(folder, device):
    return SimpleNamespace(**json.loads((folder / "workload.json").read_text()), device=device)


def main(side, *words):
    if side == "make":
        return make(*words)
    job = words[0]
    w = workload(Path(), words[1])
    call = with_lrx(job, w) if side == "lrx" else ALTERNATIVES[job][1](w)
    start = time.perf_counter()
    call()
    return print(f"\n{time.perf_counter() - start}")


if __name__ == "__main__":
    main(*sys.argv[1:])
