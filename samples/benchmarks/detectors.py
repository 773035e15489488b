"""Export each of torchvision's detectors from a state dict, and compare its boxes with PyTorch's.

    python samples/benchmarks/detectors.py [NAME ...]

The weights are random, and scaled so that boxes come out with distinct scores. To save time, images are resized to
224 pixels and an R-CNN keeps 20 boxes.
Prints a Markdown table, and exits with status 1 if fewer than 98% of a detector's boxes are matched.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import torchvision
from torch import nn

import lrx

CLASSES = 5
SIZES = ((240, 320), (333, 197), (100, 450))
PIXELS = 0.1
SCORE = 1e-3
NAMES = torchvision.models.list_models(torchvision.models.detection)


def make_model(name: str, arguments: dict[str, int]) -> nn.Module:
    model = torchvision.models.get_model(name, num_classes=CLASSES, weights_backbone=None, **arguments).eval()
    for path, parameter in model.named_parameters():
        if parameter.ndim > 1:
            gain = 0.1 if "bbox" in path or "regression_head.module_list" in path else 1
            nn.init.normal_(parameter, std=(gain / parameter[0].numel()) ** 0.5)
        elif path.endswith("bias"):
            nn.init.normal_(parameter, 0.5 if path.endswith("bbox_reg.bias") else 0, 0.1)
    for norm in (layer for layer in model.modules() if isinstance(layer, nn.BatchNorm2d)):
        nn.init.uniform_(norm.weight, 0.3, 0.7)
        norm.momentum = 0.9
        norm.train()
    model(list(torch.rand(2, 3, *SIZES[0])))
    return model.eval()


def matched(model: nn.Module, session: onnxruntime.InferenceSession, size: tuple[int, int]) -> tuple[int, int]:
    """How many of PyTorch's boxes the file gives too, and the larger of the two numbers of boxes."""
    images = torch.rand(1, 3, *size)
    expected = {name: tensor.numpy() for name, tensor in model(list(images))[0].items()}
    boxes, labels, scores = session.run(["boxes", "labels", "scores"], {"images": images.numpy()})
    same = np.abs(expected["boxes"][:, None] - boxes).max(axis=2) <= PIXELS
    same &= (expected["labels"][:, None] == labels) & (np.abs(expected["scores"][:, None] - scores) <= SCORE)
    return int(same.any(axis=1).sum()), max(same.shape)


def report(name: str, folder: Path) -> bool:
    """Print one row, and return whether it matches."""
    torch.manual_seed(0)
    arguments = {} if name.startswith("ssd") else {"min_size": 224, "max_size": 373}
    arguments |= {"rpn_post_nms_top_n_test": 150, "box_detections_per_img": 20} if "rcnn" in name else {}
    model = make_model(name, arguments)
    torch.save(model.state_dict(), folder / "weights.pth")
    result = lrx.export(folder / "weights.pth", folder / "detector.onnx", arch=name, arch_args=arguments)
    session = onnxruntime.InferenceSession(result.output, providers=["CPUExecutionProvider"])
    same, total = np.sum([matched(model, session, size) for size in SIZES], axis=0)
    matches = bool(same >= 0.98 * total > 0)
    print(f"| {name} | {result.batchnorms} | {same} of {total} | {'matches' if matches else 'MISMATCH'} |", flush=True)
    return matches


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: all of {', '.join(NAMES)}")
    names = parser.parse_args().names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"unknown detector: {', '.join(sorted(unknown))}")
    print("| detector | BatchNorms | boxes matched | result |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        results = [report(name, Path(folder)) for name in names]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
