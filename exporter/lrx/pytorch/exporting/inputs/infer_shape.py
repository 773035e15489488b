"""Working out the input that a model takes from its first layer, and by trying sizes."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import nn

from lrx.core.errors import LrxError, first_line
from lrx.pytorch.flat_model import FlatModel, reproducible
from lrx.pytorch.loading.prepare_module import class_name
from lrx.pytorch.loading.torch_model import TOKENS

_SMALL_IMAGES = (32, 28, 64, 96, 48, 16, 8)
_LARGE_IMAGES = (224, 256, 299, 384, 128, 512)
_LENGTHS = (128, 100, 256, 64, 32, 16, 200, 500, 512, 1000, 1024)


def random_input(module: nn.Module, shape: Sequence[int]) -> torch.Tensor:
    """Three rows: token ids if the model starts with an embedding, else unit normal values."""
    kind, layer = _first_layer(module)
    try:
        if kind.startswith("Embedding") and len(shape) == 1:
            return torch.randint(len(layer.weight), (3, *shape))
        return torch.randn(3, *shape)
    except (RuntimeError, TypeError) as error:
        raise LrxError(
            f"An input of shape {','.join(map(str, shape))} does not fit in memory. Check --input-shape."
        ) from error


def infer_shape(module: nn.Module, architecture: str) -> tuple[int, ...]:
    """The likeliest shape, without the batch axis, on which the model gives one output row for each input row."""
    complaint = ""
    for shape in _candidates(module):
        try:
            outputs = FlatModel(module, ["input"]).run({"input": random_input(module, shape)[:2]})
        except LrxError:
            raise
        except Exception as error:
            complaint = complaint or f" (on {','.join(map(str, shape))}: {first_line(error)})"
            continue
        if next(iter(outputs.values())).shape[:1] == (2,):
            return shape
    raise LrxError(
        f"{architecture}: its input shape could not be inferred{complaint}. "
        "Add it without the batch axis, as in --input-shape 3,224,224, or add --example INPUTS.npz."
    )


def _first_layer(module: nn.Module) -> tuple[str, Any]:
    for part in module.modules():
        weight = getattr(part, "weight", getattr(part, "weight_ih_l0", None))
        if isinstance(weight, torch.Tensor) and weight.ndim > 1:
            return class_name(part), part
    return "", None


def _candidates(module: nn.Module) -> Iterator[tuple[int, ...]]:
    if declared := getattr(module, "pretrained_cfg", {}).get("input_size"):
        yield tuple(declared)
    kind, layer = _first_layer(module)
    if kind.startswith("Embedding"):
        yield (TOKENS,)
    elif hasattr(layer, "weight_ih_l0"):
        yield from [(TOKENS, layer.weight_ih_l0.shape[1])] * getattr(layer, "batch_first", True)
    elif layer is not None:
        features = layer.weight.shape[1] * getattr(layer, "groups", 1)
        if layer.weight.ndim == 2:
            shapes = [(features,), (TOKENS, features)]
            yield from reversed(shapes) if _mixes_rows(module, features) else shapes
        else:
            yield from ((features, *size) for size in _sizes(module, layer))


def _mixes_rows(module: nn.Module, features: int) -> bool:
    """Attention accepts a batch of vectors too, by taking it for one sequence."""
    rows = torch.randn(3, features)
    answers = []
    try:
        for pair in ([0, 1], [0, 2]):
            with reproducible(0):
                answers.append(next(iter(FlatModel(module, ["input"]).run({"input": rows[pair]}).values()))[0])
        return not torch.allclose(answers[0], answers[1], rtol=1e-3, atol=1e-5)
    except Exception:
        return False


def _sizes(module: nn.Module, layer: Any) -> list[tuple[int, ...]]:
    match layer.weight.ndim:
        case 3:
            return [(length,) for length in _LENGTHS]
        case 4:
            return [(side, side) for side in _image_sides(module, layer)]
    return [(16, 112, 112)] if _from_torchvision(module) else [(side, side, side) for side in (32, 16, 64, 28, 8)]


def _image_sides(module: nn.Module, stem: Any) -> tuple[int, ...]:
    if isinstance(size := getattr(module, "image_size", None), int):
        return (size,)
    if class_name(module) == "Inception3":
        return (299,)
    if not _for_small_images(module, stem):
        return _LARGE_IMAGES + _SMALL_IMAGES
    return (28,) * (stem.weight.shape[1] == 1) + _SMALL_IMAGES + _LARGE_IMAGES


def _for_small_images(module: nn.Module, stem: Any) -> bool:
    """Networks for CIFAR and MNIST open with a small kernel at stride 1. A trace shows only the widths."""
    if stem.weight.shape[-1] > 5 or (_from_torchvision(module) and type(module).__name__ != "ResNet"):
        return False
    if hasattr(stem, "stride"):
        return tuple(stem.stride) == (1, 1)
    return all(len(weight) < 1000 for weight in module.parameters() if weight.ndim)


def _from_torchvision(module: nn.Module) -> bool:
    return type(module).__module__.startswith("torchvision.")
