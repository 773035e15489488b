"""torchvision's detectors: building one around a state dict, and telling one from other modules.

Their builders make another network when they are given pretrained weights. Nothing may be downloaded, so each is built
without any and then changed to match. A BatchNorm2d in eval mode computes what a FrozenBatchNorm2d would.
"""

import hashlib
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lrx.core.errors import LrxError
from lrx.core.preprocessing import Preprocessing
from lrx.core.tasks import Task
from lrx.pytorch.loading.checkpoints import StateDict
from lrx.pytorch.loading.construct import construct
from lrx.pytorch.loading.frozen_batchnorm import NO_EPSILON
from lrx.pytorch.loading.state_dicts.load_weights import load_weights, plain_name
from lrx.pytorch.loading.torch_model import TorchModel

NAMES = ("fasterrcnn_", "maskrcnn_", "keypointrcnn_", "retinanet_", "fcos_", "ssd")  # how the builders' names start

_CLASSES = re.compile(r"torchvision\.models\.detection\.\w+\.(GeneralizedRCNN|RetinaNet|FCOS|SSD)")
# With their COCO_V1 weights, these builders set the epsilon of every BatchNorm to 0.
_WITHOUT_EPSILON = [f"{family}_resnet50_fpn" for family in ("fasterrcnn", "maskrcnn", "keypointrcnn", "retinanet")]
_SMALL_VARIANCE = 0.01  # above this, the usual epsilon changes a channel by less than 0.05%
# Before torchvision 0.13, and so in most of its published files, these layers had other names.
_OLD_NAMES: dict[str, Any] = {
    r"(fpn\.(?:inner|layer)_blocks\.\d+)(?=\.(weight|bias)$)": r"\1.0",
    r"(rpn\.head\.conv)(?=\.(weight|bias)$)": r"\1.0.0",
    r"mask_head\.mask_fcn(\d)(?=\.(weight|bias)$)": lambda old: f"mask_head.{int(old[1]) - 1}.0",
}
_OLD_RETINANET = {r"(_head\.conv)\.(\d)(?=\.(weight|bias)$)": lambda old: f"{old[1]}.{int(old[2]) // 2}.0"}


def is_detector(module: nn.Module) -> bool:
    """Told by name, so that exporting another model does not import torchvision."""
    return any(_CLASSES.fullmatch(f"{base.__module__}.{base.__name__}") for base in type(module).__mro__)


def described(source: TorchModel) -> TorchModel:
    """`source` with its task and preprocessing, if it is a detector."""
    if not is_detector(source.module):
        return source
    return replace(source, task=Task.DETECTION, preprocessing=replace(source.preprocessing, normalize="unit"))


def looks_like_detector(state: StateDict) -> bool:
    return any(re.search(r"(^|\.)(roi_heads\.box_predictor|head\.classification_head)\.", key) for key in state)


def build(name: str, state: StateDict, arguments: Mapping[str, Any], path: Path) -> TorchModel:
    """The detector `name`, holding `state`. `weights` among the arguments says what training began from."""
    from torchvision import models

    state = _with_current_names(name, state)
    start = _starting_weights(name, arguments, path)
    options: dict[str, Any] = {**_sizes(state), **arguments, "weights": None, "weights_backbone": None}
    module = construct(models.get_model_builder(name), name, options)
    if name.startswith("ssdlite") and _length(state, r"backbone\.features\.1\.3\.0\.weight") == 960:
        _restore_full_tail(module, options.get("num_classes", 91))
    remarks = load_weights(module, state, name)
    if name in _WITHOUT_EPSILON:
        _set_epsilon(module, name, state, start, stated=bool(arguments.keys() & {"weights", "weights_backbone"}))
    remark = (
        f"Assumed the defaults of {name} for the image size, normalisation and thresholds, which weights do not show. "
        "To change them, add --arch-args."
    )
    classes = start.meta["categories"] if start else ()
    named = Preprocessing(classes=tuple(classes) if len(classes) == options.get("num_classes") else None)
    origin = (f"The class names are those of {start}, unless --classes names others.",) if named.classes else ()
    return TorchModel(module, name, (remark, *origin, *remarks), preprocessing=named)


def _with_current_names(name: str, state: StateDict) -> StateDict:
    for old, new in (_OLD_NAMES | (_OLD_RETINANET if name.startswith("retinanet") else {})).items():
        state = {re.sub(old, new, key): tensor for key, tensor in state.items()}
    return state


def _starting_weights(name: str, arguments: Mapping[str, Any], path: Path) -> Any:
    """The published weights that the arguments name, or that the file is: their address ends in the file's hash."""
    from torchvision import models

    published: Any = models.get_model_weights(name)
    if "weights" in arguments:
        try:
            return published.verify(arguments["weights"])
        except (KeyError, TypeError) as error:
            raise LrxError(
                f"--arch-args: {name} has no weights called {arguments['weights']}. "
                f"Expected null or one of {', '.join(published.__members__)}."
            ) from error
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return next((weights for weights in published if weights.url.endswith(f"-{digest[:8]}.pth")), None)


def _length(state: StateDict, ending: str, axis: int = 0) -> int:
    """The size of the first weight whose name has this ending, or 0."""
    found = (tensor for key, tensor in state.items() if re.search(rf"(^|\.){ending}$", plain_name(key)))
    return next((tensor.shape[axis] for tensor in found if tensor.ndim > 1), 0)


def _sizes(state: StateDict) -> dict[str, int]:
    """The builder's arguments that the weights reveal. A one-stage head has 4 offsets for each set of class logits."""
    logits = _length(state, r"classification_head\.(cls_logits|module_list\.0|module_list\.0\.1)\.weight")
    offsets = _length(state, r"regression_head\.(bbox_reg|module_list\.0|module_list\.0\.1)\.weight")
    sizes = {
        "num_classes": 4 * logits // offsets if offsets else _length(state, r"box_predictor\.cls_score\.weight"),
        "num_keypoints": _length(state, r"keypoint_predictor\.kps_score_lowres\.weight", axis=1),
    }
    return {name: size for name, size in sizes.items() if size}


def _restore_full_tail(detector: Any, classes: int) -> None:
    """SSDlite halves its last channels, except where it starts from an ImageNet backbone."""
    from torchvision.models import mobilenet_v3_large
    from torchvision.models.detection.ssdlite import SSDLiteFeatureExtractorMobileNet, SSDLiteHead

    norm = partial(nn.BatchNorm2d, eps=0.001)
    detector.backbone = SSDLiteFeatureExtractorMobileNet(mobilenet_v3_large(norm_layer=norm).features, 13, norm)
    anchors = detector.anchor_generator.num_anchors_per_location()
    detector.head = SSDLiteHead([672, 960, 512, 256, 256, 128], anchors, classes, norm)


def _set_epsilon(detector: nn.Module, name: str, state: StateDict, start: Any, *, stated: bool) -> None:
    norms: list[Any] = [layer for layer in detector.modules() if isinstance(layer, nn.BatchNorm2d)]
    if start is not None and start.name == "COCO_V1":
        for norm in norms:
            norm.eps = NO_EPSILON
    frozen = not any(key.endswith("num_batches_tracked") for key in state)
    smallest = torch.cat([norm.running_var for norm in norms]).min()
    if frozen and start is None and not stated and 0 < smallest < _SMALL_VARIANCE:
        raise LrxError(
            f"{name}: its weights do not show the epsilon of its frozen BatchNorms, which changes its boxes. "
            """Add --arch-args '{"weights": "COCO_V1"}' if the model was built with torchvision's pretrained """
            """detector weights, or '{"weights": null}' if not."""
        )
