"""Export, rewrite, check and sample many architectures, and compare every step with PyTorch.

    python samples/benchmarks/architectures.py [NAME ...] [--export-only] [--device cuda]

The weights are random; the BatchNorm statistics are those of the inputs, as after training. Prints a Markdown table of
errors relative to the largest output, and exits with status 1 on any mismatch.
"""

import argparse
import copy
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import torch
import torchvision
from torch import nn

import lrx

TOLERANCE = 1e-3
CLASSES = 16
ROWS = 32
BATCH = 16
DRAWS = 2
COMPARED = 5
RATIO = 0.5
BatchNorm = nn.modules.batchnorm._BatchNorm
Inputs = dict[str, torch.Tensor]


@dataclass(frozen=True)
class Case:
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]
    task: str = "classification"
    layers: tuple[str, ...] = ()  # the layers to truncate, if not all the linear ones
    tokens: int = 0  # the vocabulary of a text model


def vision(name: str, side: int = 64, layers: tuple[str, ...] = (), **options: object) -> Case:
    build = partial(torchvision.models.get_model, name, num_classes=CLASSES, **options)
    return Case(build, (3, side, side), layers=layers)


def segmentation(name: str, layer: str) -> Case:
    build = partial(torchvision.models.get_model, name, num_classes=CLASSES, weights_backbone=None)
    return Case(build, (3, 64, 64), "segmentation", (layer,))


def mlp() -> nn.Module:
    hidden = [layer for n in (20, 64) for layer in (nn.Linear(n, 64), nn.BatchNorm1d(64), nn.ReLU())]
    return nn.Sequential(*hidden, nn.Linear(64, CLASSES))


def conv1d() -> nn.Module:
    hidden = [layer for n in (4, 32) for layer in (nn.Conv1d(n, 32, 5, stride=2), nn.BatchNorm1d(32), nn.ReLU())]
    return nn.Sequential(*hidden, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(32, CLASSES))


def maxvit() -> nn.Module:
    """torchvision's builders fix the image size at 224."""
    blocks = {"block_channels": [32, 64, 128], "block_layers": [1, 2, 1], "head_dim": 16}
    return torchvision.models.MaxVit((64, 64), 32, 4, stochastic_depth_prob=0.2, num_classes=CLASSES, **blocks)


def distilbert() -> nn.Module:
    import transformers

    config = transformers.DistilBertConfig(vocab_size=1000, num_labels=CLASSES)
    return transformers.DistilBertForSequenceClassification(config)


CASES = {
    # The hidden linear layers of these two are 4096 wide, which makes a float64 SVD slow.
    "alexnet": vision("alexnet", layers=("classifier.6",)),
    "vgg11_bn": vision("vgg11_bn", 32, layers=("classifier.6",)),
    "resnet18": vision("resnet18"),
    "resnet50": vision("resnet50"),
    "resnext50_32x4d": vision("resnext50_32x4d"),
    "densenet121": vision("densenet121"),
    "googlenet": vision("googlenet", init_weights=False, aux_logits=False),
    "inception_v3": vision("inception_v3", 139, init_weights=False, aux_logits=False),
    "squeezenet1_1": vision("squeezenet1_1", layers=("classifier.1",)),
    "mobilenet_v2": vision("mobilenet_v2"),
    "mobilenet_v3_small": vision("mobilenet_v3_small"),
    "mnasnet0_5": vision("mnasnet0_5"),
    "shufflenet_v2_x0_5": vision("shufflenet_v2_x0_5"),
    "efficientnet_b0": vision("efficientnet_b0"),
    "efficientnet_v2_s": vision("efficientnet_v2_s"),
    "regnet_y_400mf": vision("regnet_y_400mf"),
    "convnext_tiny": vision("convnext_tiny"),
    "swin_t": vision("swin_t"),
    "maxvit": Case(maxvit, (3, 64, 64)),
    "vit_b_32": vision("vit_b_32", image_size=64),
    "lraspp_mobilenet_v3_large": segmentation("lraspp_mobilenet_v3_large", "classifier.high_classifier"),
    "deeplabv3_mobilenet_v3_large": segmentation("deeplabv3_mobilenet_v3_large", "classifier.4"),
    "r3d_18": Case(partial(torchvision.models.video.r3d_18, num_classes=CLASSES), (3, 4, 32, 32)),
    "conv1d": Case(conv1d, (4, 100)),
    "mlp": Case(mlp, (20,)),
    "distilbert": Case(distilbert, (12,), tokens=1000),
}


def make_inputs(case: Case) -> Inputs:
    if case.tokens:
        lengths = torch.randint(2, case.shape[0] + 1, (ROWS, 1))
        mask = (torch.arange(case.shape[0]) < lengths).long()
        return {"input_ids": torch.randint(case.tokens, (ROWS, *case.shape)), "attention_mask": mask}
    offsets = torch.randn(ROWS, case.shape[0], *[1] * (len(case.shape) - 1))  # rows differ even after pooling
    return {"input": torch.randn(ROWS, *case.shape) + offsets / 2}


def predict(model: nn.Module, inputs: Inputs) -> np.ndarray:
    with torch.no_grad():
        output = model(*inputs.values())
    return (next(iter(output.values())) if isinstance(output, Mapping) else output).numpy()


def make_model(case: Case, inputs: Inputs) -> nn.Module:
    """Some architectures start with zeros or tiny values, whose outputs would match whatever the export did."""
    model = case.build().eval()
    normalised = any("Norm" in type(layer).__name__ for layer in model.modules())
    for name, parameter in model.named_parameters():
        if name.endswith("weight") and parameter.ndim > 1:
            nn.init.normal_(parameter, std=((1 if normalised else 2) / parameter[0].numel()) ** 0.5)
        elif name.endswith(("bias", "layer_scale", "class_token")):
            nn.init.normal_(parameter, std=0.1)
    for norm in (layer for layer in model.modules() if isinstance(layer, BatchNorm)):
        nn.init.uniform_(norm.weight, 0.3, 0.7)
        norm.momentum = 1.0
        norm.train()
    outputs = predict(model, inputs)
    if outputs.std(axis=0).max() < 10 * TOLERANCE * np.abs(outputs).max():
        raise RuntimeError("the outputs hardly depend on the inputs")
    return model.eval()


def error(actual: np.ndarray, expected: np.ndarray) -> float:
    return float(np.abs(actual - expected).max() / np.abs(expected).max())


def arrays(inputs: Inputs) -> dict[str, np.ndarray]:
    return {name: tensor.numpy() for name, tensor in inputs.items()}


def data(inputs: Inputs) -> np.ndarray | dict[str, np.ndarray]:
    return inputs["input"].numpy() if "input" in inputs else arrays(inputs)


def run(path: Path, inputs: Inputs) -> np.ndarray:
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"]).run(None, arrays(inputs))[0]


def truncated(model: nn.Module, ranks: Mapping[str, int]) -> nn.Module:
    """A copy of `model` whose named layers hold their float64 truncated SVD."""
    result = copy.deepcopy(model)
    weights = dict(result.named_parameters())
    for name, rank in ranks.items():
        weight = weights[f"{name}.weight" if f"{name}.weight" in weights else f"{name}_weight"]
        u, s, vh = torch.linalg.svd(weight.detach().flatten(1).double(), full_matrices=False)
        weight.data = ((u[:, :rank] * s[:rank]) @ vh[:rank]).float().reshape(weight.shape)
    return result


def with_draw(model: nn.Module, stats: Mapping[str, np.ndarray], draw: int) -> nn.Module:
    result = copy.deepcopy(model)
    for name, layer in result.named_modules():
        if isinstance(layer, BatchNorm):
            layer.running_mean = torch.from_numpy(stats[f"{name}.mean"][draw])
            layer.running_var = torch.from_numpy(stats[f"{name}.var"][draw])
    return result


def export_errors(case: Case, model: nn.Module, inputs: Inputs, path: Path) -> dict[str, float]:
    described = {"example": arrays(inputs)} if case.tokens else {"input_shape": case.shape}
    lrx.export(model, path, task=case.task, **described)
    kept = {node.name for node in onnx.load(path).graph.node if node.op_type == "BatchNormalization"}
    if kept != {name for name, layer in model.named_modules() if isinstance(layer, BatchNorm)}:
        raise RuntimeError("a BatchNorm was lost or misnamed")
    return {"export": error(run(path, inputs), predict(model, inputs))}


def rewrite_errors(case: Case, model: nn.Module, inputs: Inputs, dense: Path, device: str) -> dict[str, float]:
    small = dense.with_name("small.onnx")
    result = lrx.rewrite(dense, small, ratio=RATIO, layers=list(case.layers), force=True, device=device)
    reference = truncated(model, {layer.name: layer.rank for layer in result.layers if not layer.skipped})
    expected = predict(reference, inputs)
    original = predict(model, inputs)
    reported = lrx.check(small, data=data(inputs), against=dense, device=device).max_error
    return {
        "rewrite": error(run(small, inputs), expected),
        "check": float(abs(reported - np.abs(expected - original).max()) / np.abs(original).max()),
    }


def mcbn_errors(
    case: Case, model: nn.Module, bank: Inputs, inputs: Inputs, dense: Path, device: str
) -> dict[str, float]:
    stochastic = dense.with_name("mcbn.onnx")
    stats = dense.with_name("stats.npz")
    lrx.rewrite(dense, stochastic, mcbn=True)
    lrx.record(stochastic, data=data(bank), output=stats, batch_size=BATCH, draws=DRAWS, raw=True, device=device)
    result = lrx.sample(
        stochastic, stats=stats, data=data(inputs), passes=DRAWS, task=case.task, keep_samples=True, device=device
    )
    with np.load(stats) as recorded:
        expected = np.stack([predict(with_draw(model, recorded, draw), inputs) for draw in result.draws])
    outputs = result.arrays["samples" if result.task == "regression" else "logits"]
    return {"MCBN": error(outputs[..., 1:] if result.task == "binary" else outputs, expected)}


def measure(case: Case, folder: Path, export_only: bool, device: str) -> tuple[int, dict[str, float]]:
    """The number of BatchNorms, and the error of each step."""
    torch.manual_seed(0)
    bank = make_inputs(case)
    model = make_model(case, bank)
    dense = folder / "dense.onnx"
    inputs = {name: tensor[:COMPARED] for name, tensor in bank.items()}
    batchnorms = sum(isinstance(layer, BatchNorm) for layer in model.modules())
    errors = export_errors(case, model, inputs, dense)
    if not export_only:
        errors |= rewrite_errors(case, model, inputs, dense, device)
        errors |= mcbn_errors(case, model, bank, inputs, dense, device) if batchnorms else {}
    return batchnorms, errors


def report(name: str, export_only: bool, device: str) -> bool:
    """Print one row, and return whether it matches."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            batchnorms, errors = measure(CASES[name], Path(folder), export_only, device)
    except Exception as failure:
        print(f"| {name} | | | | | | FAILED: {type(failure).__name__}: {failure} |", flush=True)
        return False
    matches = all(value <= TOLERANCE for value in errors.values())
    cells = [f"{errors[step]:.1e}" if step in errors else "–" for step in ("export", "rewrite", "check", "MCBN")]
    print(f"| {name} | {batchnorms} | {' | '.join(cells)} | {'matches' if matches else 'MISMATCH'} |", flush=True)
    return matches


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(CASES)}")
    parser.add_argument("--export-only", action="store_true", help="stop after the export")
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - CASES.keys():
        parser.error(f"unknown architecture: {', '.join(sorted(unknown))}")
    print("| architecture | BatchNorms | export | rewrite | check | MCBN | result |\n|---|---|---|---|---|---|---|")
    results = [report(name, arguments.export_only, arguments.device) for name in arguments.names or CASES]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
