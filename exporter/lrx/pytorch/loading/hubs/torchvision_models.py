"""torchvision's architectures: building one around a state dict, and recognising which one a state dict is."""

import difflib
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from lrx.core.errors import LrxError
from lrx.pytorch.loading.checkpoints import StateDict
from lrx.pytorch.loading.construct import construct, with_classes
from lrx.pytorch.loading.state_dicts.load_weights import WeightMismatch, load_weights, plain_name
from lrx.pytorch.loading.state_dicts.split_weights import split_weights
from lrx.pytorch.loading.torch_model import TorchModel

# A key that a family has -> its members. Only these are built and compared; deeper networks come first.
_FAMILIES = {
    "classifier.0.convs.0.0.weight": "deeplabv3_*",
    "classifier.low_classifier.weight": "lraspp_*",
    "backbone.layer4.2.conv3.weight": "fcn_*",
    "layer3.35.conv3.weight": "resnet152",
    "layer3.22.conv3.weight": "resnet101 resnext101_* wide_resnet101_2",
    "layer3.5.conv3.weight": "resnet50 resnext50_* wide_resnet50_2",
    "layer3.5.conv2.weight": "resnet34",
    "layer4.1.conv2.weight": "resnet18",
    "layer4.1.conv2.1.weight": "r3d_18 mc3_18 r2plus1d_18",
    "features.denseblock1.denselayer1.conv1.weight": "densenet*",
    "features.1.0.layer_scale": "convnext_*",
    "features.1.0.block.0.0.weight": "efficientnet_*",
    "features.1.block.0.0.weight": "mobilenet_v3_*",
    "features.1.conv.0.0.weight": "mobilenet_v2",
    "features.3.squeeze.weight": "squeezenet*",
    "features.1.0.attn.logit_scale": "swin_v2_*",
    "features.1.0.attn.relative_position_bias_table": "swin_?",
    "classifier.6.weight": "alexnet vgg*",
    "inception3a.branch1.conv.weight": "googlenet",
    "Mixed_5b.branch1x1.conv.weight": "inception_v3",
    "layers.8.0.layers.0.weight": "mnasnet*",
    "stage2.0.branch1.0.weight": "shufflenet_*",
    "trunk_output.block1.block1-0.f.se.fc1.weight": "regnet_y_*",
    "trunk_output.block1.block1-0.f.a.0.weight": "regnet_x_*",
    "encoder.pos_embedding": "vit_*",
    "blocks.0.layers.0.layers.MBconv.layers.conv_c.weight": "maxvit_t",
}


def require_known(name: str) -> None:
    from torchvision import models

    if name not in (known := models.list_models()):
        close = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name, known, n=1))
        raise LrxError(
            f"--arch {name}: torchvision has no such model.{close} "
            "The other forms are timm:NAME, FILE.py:CALLABLE and PACKAGE.MODULE:CALLABLE."
        )


def build(name: str, state: StateDict, arguments: Mapping[str, Any]) -> TorchModel:
    """torchvision's `name`, holding `state`."""
    from torchvision import models

    options = _options(name, state) | dict(arguments)

    def skeleton(**sized: int) -> nn.Module:
        with _Unallocated():
            return construct(models.get_model_builder(name), name, options | sized)

    module = skeleton() if "num_classes" in options else with_classes(skeleton, state)
    remarks = load_weights(module, state, name)
    require_transform_input(module, name, options)
    return TorchModel(module, name, remarks, _input_shape(name, module))


def recognise(state: StateDict, arguments: Mapping[str, Any]) -> TorchModel | None:
    """The torchvision architecture whose keys and shapes are exactly those of `state`."""
    for name in _shortlist(state):
        with suppress(WeightMismatch):
            return build(name, state, arguments)
    return None


def require_transform_input(module: nn.Module, name: str, arguments: Mapping[str, Any]) -> None:
    """GoogLeNet and Inception rescale their input or do not. Both are common, and the weights are the same."""
    if hasattr(module, "transform_input") and "transform_input" not in arguments:
        raise LrxError(
            f"{name}: its weights do not show whether it was built with transform_input, which changes every answer. "
            """Add --arch-args '{"transform_input": true}' if training began from torchvision's pretrained """
            "weights, or false if it began from scratch."
        )


def _shortlist(state: StateDict) -> Iterator[str]:
    from torchvision import models

    names = ["." + plain_name(key) for key in (*state, *split_weights(state))]
    for marker, patterns in _FAMILIES.items():
        if any(name.endswith("." + marker) for name in names):
            for pattern in patterns.split():
                yield from models.list_models(include=pattern)


def _options(name: str, state: StateDict) -> dict[str, Any]:
    """Builder arguments that the weights reveal, and those that stop a builder from downloading."""
    parts = {part for key in state for part in key.split(".")}
    if name in ("googlenet", "inception_v3"):
        return {"init_weights": False, "aux_logits": bool(parts & {"aux1", "AuxLogits"})}
    if name.startswith(("fcn_", "deeplabv3_")):
        return {"weights_backbone": None, "aux_loss": "aux_classifier" in parts}
    if name.startswith("lraspp_"):
        return {"weights_backbone": None}
    positions = [tensor for key, tensor in state.items() if key.endswith("encoder.pos_embedding")]
    if name.startswith("vit_") and positions:
        return {"image_size": math.isqrt(positions[0].shape[1] - 1) * int(name.rpartition("_")[2])}
    return {}


def _input_shape(name: str, module: nn.Module) -> tuple[int, ...] | None:
    """The crop that the architecture was published with."""
    from torchvision import models

    crop = next(iter(models.get_model_weights(name))).transforms.keywords.get("crop_size")
    if isinstance(crop, tuple):
        return (3, 16, *crop)  # a video clip
    size = getattr(module, "image_size", crop)
    return (3, size, size) if size else None


class _Unallocated(TorchFunctionMode):
    """Layers get weights without memory or random values. Under torch.device("meta") a RegNet cannot size itself."""

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is torch.empty:
            kwargs = {**kwargs, "device": "meta"}
        subject = args[0] if args else kwargs.get("tensor")
        in_place = func.__name__.endswith("_") and not func.__name__.endswith("__")
        if in_place and isinstance(subject, torch.Tensor) and subject.is_meta:
            return subject
        return func(*args, **kwargs)
