"""timm's models: by name with their published weights, from a downloaded folder, or as an architecture."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import nn

from lrx.core.errors import LrxError, first_line
from lrx.core.preprocessing import INTERPOLATIONS, Preprocessing
from lrx.pytorch.loading.checkpoints import StateDict
from lrx.pytorch.loading.construct import construct, with_classes
from lrx.pytorch.loading.state_dicts.load_weights import load_weights
from lrx.pytorch.loading.torch_model import TorchModel

# The files that timm looks for in a folder, in its order: first by name, and then by suffix.
_WEIGHTS = (
    *("model.safetensors", "pytorch_model.bin", "pytorch_model.pth", "model.pth"),
    *("open_clip_model.safetensors", "open_clip_pytorch_model.safetensors"),
    *("open_clip_pytorch_model.bin", "open_clip_pytorch_model.pth"),
    *("*.safetensors", "*.pth", "*.pth.tar", "*.bin"),
)


def weights_file(folder: Path) -> Path:
    """The file that timm would load. Where it would take the first of several, that is too likely a wrong one."""
    found = next((files for pattern in _WEIGHTS if (files := sorted(folder.glob(pattern)))), None)
    if found is None:
        raise LrxError(f"{folder}: holds no weights. Expected model.safetensors or pytorch_model.bin.")
    if len(found) > 1:
        raise LrxError(
            f"{folder}: holds several weights files ({', '.join(file.name for file in found)}), and none is named "
            "model.safetensors or pytorch_model.bin. Give the right one that name, or move the others away."
        )
    return found[0]


def pretrained(name: str, arguments: Mapping[str, Any]) -> TorchModel:
    """The published model `name`, which timm downloads or finds in its cache."""
    timm = _timm_knowing(name)
    try:
        module = timm.create_model(name, pretrained=True, **arguments)
    except Exception as error:
        raise LrxError(f"timm:{name}: could not get its weights ({first_line(error)}).") from error
    config = module.pretrained_cfg
    if module.num_classes not in (0, config["num_classes"]):
        raise LrxError(f"timm:{name}: another num_classes would leave its classifier random. Drop it from --arch-args.")
    return _described(TorchModel(module, f"timm:{name}"), config, _imagenet_classes(module.num_classes))


def build(name: str, state: StateDict, arguments: Mapping[str, Any]) -> TorchModel:
    """timm's architecture `name`, holding `state`. Only a tag, as in resnet50.tv_in1k, names a preprocessing."""
    create = partial(_timm_knowing(name).create_model, name)

    def sized(**size: int) -> nn.Module:
        return construct(create, f"timm:{name}", {**arguments, **size})

    module: Any = sized() if "num_classes" in arguments else with_classes(sized, state)
    remarks = load_weights(module, state, f"timm:{name}")
    source = TorchModel(module, f"timm:{name}", remarks, input_shape=_input_shape(module, module.pretrained_cfg))
    return _described(source, module.pretrained_cfg, None) if "." in name else source


def from_config(config: Mapping[str, Any], state: StateDict) -> TorchModel:
    """The model of a folder whose config.json timm wrote."""
    arguments = {key: config[key] for key in ("num_classes", "global_pool") if key in config}
    stored = config.get("model_args", {})
    if loading := sorted(key for key in stored if key.startswith(("pretrained", "checkpoint"))):
        raise LrxError(f"config.json: model_args holds {', '.join(loading)}, which would load other files. Remove it.")
    source = build(config["architecture"], state, arguments | stored)
    names = config.get("label_names", config.get("labels"))  # the second in older configs
    classes = tuple(names) if isinstance(names, list) else _imagenet_classes(config.get("num_classes"))
    published = config.get("pretrained_cfg", config)
    if not published.keys() >= {"input_size", "mean", "std"}:
        return replace(source, preprocessing=replace(source.preprocessing, classes=classes))
    return _described(source, published, classes)


def _timm_knowing(name: str) -> ModuleType:
    try:
        import timm
    except ImportError as error:
        raise LrxError(f"timm:{name}: needs timm. Install it with: pip install 'lrx[timm]'") from error
    if ":" in name or not timm.is_model(name):
        raise LrxError(f"timm:{name}: timm has no such model. timm.list_models() lists them.")
    return timm


def _input_shape(module: nn.Module, config: Mapping[str, Any]) -> tuple[int, ...]:
    channels, *size = config["input_size"]
    built_for = getattr(getattr(module, "patch_embed", None), "img_size", None)
    return (getattr(module, "in_chans", channels), *(built_for or size))


def _described(source: TorchModel, config: Mapping[str, Any], classes: tuple[str, ...] | None) -> TorchModel:
    """`source` with the preprocessing of timm's evaluation transform, and timm's defaults for what `config` lacks."""
    from timm.data import resolve_data_config

    shape = _input_shape(source.module, config)
    settings = resolve_data_config(pretrained_cfg=dict(config))
    record = Preprocessing(mean=tuple(settings["mean"]), std=tuple(settings["std"]), classes=classes)
    unsupported = _unsupported(settings)
    if unsupported is None:
        record = _with_resizing(record, settings, shape[1:])
    return replace(source, input_shape=shape, preprocessing=record, unsupported=unsupported)


def _unsupported(settings: Mapping[str, Any]) -> str | None:
    if settings["crop_mode"] not in ("center", "squash"):
        return f"its config has the crop_mode '{settings['crop_mode']}', where lrx has 'center' and 'squash'"
    if settings["crop_pct"] > 1:
        return f"its config has a crop_pct of {settings['crop_pct']}, with which timm pads images"
    if settings["interpolation"] not in INTERPOLATIONS:
        return f"its config has the interpolation '{settings['interpolation']}'"
    return None


def _with_resizing(record: Preprocessing, settings: Mapping[str, Any], size: tuple[int, ...]) -> Preprocessing:
    height, width = (math.floor(side / settings["crop_pct"]) for side in size)
    record = replace(record, interpolation=settings["interpolation"])
    if settings["crop_mode"] == "squash":
        return replace(record, stretch=(height, width))
    return replace(record, resize=height) if size[0] == size[1] else replace(record, cover=(height, width))


def _imagenet_classes(count: int | None) -> tuple[str, ...] | None:
    from timm.data import ImageNetInfo, infer_imagenet_subset

    if not count or not (subset := infer_imagenet_subset({"num_classes": count})):
        return None
    info = ImageNetInfo(subset)
    return tuple(f"{synset} {info.label_name_to_description(synset)}" for synset in info.label_names())
