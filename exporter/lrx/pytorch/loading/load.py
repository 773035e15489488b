"""From whatever the user names to a module that is ready to export."""

import json
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import nn

from lrx.core.errors import LrxError, first_line
from lrx.core.files import PathLike, existing_file
from lrx.pytorch.loading import saved_programs
from lrx.pytorch.loading.checkpoints import StateDict, find_model
from lrx.pytorch.loading.construct import construct
from lrx.pytorch.loading.file_formats import FileFormat, damaged, identify
from lrx.pytorch.loading.hubs import (
    hub_names,
    sentence_models,
    timm_models,
    torchvision_detectors,
    torchvision_models,
    transformers_models,
)
from lrx.pytorch.loading.pickles.stand_ins import StandInWatch
from lrx.pytorch.loading.pickles.unpickle import require_plain_names, unpickle
from lrx.pytorch.loading.prepare_module import class_name, prepare, private_copy, unwrapped
from lrx.pytorch.loading.state_dicts.load_weights import load_weights
from lrx.pytorch.loading.torch_model import LoadOptions, TorchModel
from lrx.pytorch.loading.user_code import UserCode, import_user_code, importable, is_user_code


def load(model: PathLike | nn.Module, options: LoadOptions) -> TorchModel:
    source = _load(model, options)
    if source.program is not None:
        return source
    return torchvision_detectors.described(replace(source, assumptions=source.assumptions + prepare(source.module)))


def _load(model: PathLike | nn.Module, options: LoadOptions) -> TorchModel:
    if isinstance(model, nn.Module):
        return _noting_ignored(_from_module(private_copy(unwrapped(model))), options, "arch", "arch_args", "key")
    if not isinstance(model, str | os.PathLike):
        raise LrxError(
            f"model: expected a path or a torch.nn.Module, not {type(model).__name__}. "
            "Load a state dict into its module first."
        )
    if str(model).startswith("timm:"):
        source = timm_models.pretrained(str(model).removeprefix("timm:"), options.arch_args)
        return _noting_ignored(source, options, "arch", "key")
    if name := hub_names.hub_name(model):
        model = hub_names.download(name, options.trust)
    if Path(model).is_dir():
        return _noting_ignored(_from_folder(Path(model), options), options, "arch", "arch_args")
    return _from_file(existing_file(model), options)


def _noting_ignored(source: TorchModel, options: LoadOptions, *names: str) -> TorchModel:
    """`source`, with a remark if any of these options was given."""
    given = " and ".join(f"--{option.replace('_', '-')}" for option in names if getattr(options, option))
    remarks = (f"Ignored {given}: the model already includes its architecture.",) if given else ()
    return replace(source, assumptions=source.assumptions + remarks)


def _from_module(module: nn.Module) -> TorchModel:
    # These families take any size, but each member was trained at its own.
    sized = type(module).__module__ in ("torchvision.models.efficientnet", "torchvision.models.swin_transformer")
    member = torchvision_models.recognise(dict(module.state_dict()), {}) if sized else None
    return TorchModel(module, class_name(module), input_shape=member.input_shape if member else None)


def _from_file(path: Path, options: LoadOptions) -> TorchModel:
    file_format = identify(path)
    if file_format in (FileFormat.TORCHSCRIPT, FileFormat.EXPORTED):
        read = saved_programs.load_script if file_format is FileFormat.TORCHSCRIPT else saved_programs.load_exported
        return _noting_ignored(read(path, options.trust), options, "arch", "arch_args", "key")
    code = import_user_code(options.arch) if options.arch and is_user_code(options.arch) else None
    found, remarks = find_model(_read(path, file_format, code, options.trust), path, options.key)
    if isinstance(found, nn.Module):
        if not options.trust:
            require_plain_names(path, found)
        unused = ("arch_args",) if code else ("arch", "arch_args")
        source = _noting_ignored(_from_module(unwrapped(found)), options, *unused)
        if not options.trust:
            source = replace(source, stand_ins=StandInWatch(source.module))
    else:
        source = _with_architecture(found, path, code, options)
    return replace(source, assumptions=remarks + source.assumptions)


def _read(path: Path, file_format: FileFormat, code: UserCode | None, trust: bool) -> object:
    if file_format is not FileFormat.SAFETENSORS:
        return unpickle(path, file_format, code, trust)
    try:
        return safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise damaged(path, error) from error


def _with_architecture(state: StateDict, path: Path, code: UserCode | None, options: LoadOptions) -> TorchModel:
    """The architecture that was named, or else recognised, holding `state`."""
    if options.arch is None:
        return _recognised(state, path, options)
    if code:
        with importable(*code.folders):
            module = unwrapped(construct(code.builder, options.arch, options.arch_args))
        remarks = load_weights(module, state, options.arch)
        if getattr(code.builder, "__module__", "").startswith("torchvision."):
            torchvision_models.require_transform_input(module, options.arch, options.arch_args)
        return TorchModel(module, options.arch, remarks)
    if options.arch.startswith("timm:"):
        return timm_models.build(options.arch.removeprefix("timm:"), state, options.arch_args)
    torchvision_models.require_known(options.arch)
    if options.arch.startswith(torchvision_detectors.NAMES):
        return torchvision_detectors.build(options.arch, state, options.arch_args, path)
    return torchvision_models.build(options.arch, state, options.arch_args)


def _recognised(state: StateDict, path: Path, options: LoadOptions) -> TorchModel:
    if torchvision_detectors.looks_like_detector(state):
        raise LrxError(
            f"{path}: holds the weights of a detector, and several of torchvision's have the same ones. "
            "Name its builder, as in --arch fasterrcnn_resnet50_fpn, or your own: --arch FILE.py:CALLABLE."
        )
    source = torchvision_models.recognise(state, options.arch_args)
    if source is None:
        folder = f" For a Hugging Face model, name its folder: {path.parent}" * path.with_name("config.json").exists()
        raise LrxError(
            f"{path}: holds weights only ({', '.join(list(state)[:2])}, ...), and they fit no torchvision model. "
            f"Name the architecture: --arch FILE.py:CALLABLE, PACKAGE.MODULE:CALLABLE or timm:NAME.{folder}"
        )
    remark = (
        f"Assumed torchvision's {source.architecture} from the names and shapes of the weights, which do not show "
        "strides, dilation or activations. To name another architecture, add --arch. "
        "To confirm this one, add an --example with your model's outputs."
    )
    return replace(source, assumptions=(remark, *source.assumptions))


def _from_folder(folder: Path, options: LoadOptions) -> TorchModel:
    if not (folder / "config.json").is_file():
        raise LrxError(f"{folder}: is a folder without config.json, so not a Hugging Face model. Name the model file.")
    config = _json_object(folder / "config.json")
    if isinstance(config.get("architecture"), str):
        weights = existing_file(timm_models.weights_file(folder))
        found = find_model(_read(weights, identify(weights), None, options.trust), weights, options.key)[0]
        return timm_models.from_config(config, found if isinstance(found, dict) else found.state_dict())
    files = sorted(folder.glob("*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))
    if not files:
        raise LrxError(f"{folder}: holds no weights. Expected model.safetensors or pytorch_model.bin.")
    containers = {file: identify(existing_file(file)) for file in files}
    if not options.trust:
        for file in (file for file in files if containers[file] is not FileFormat.SAFETENSORS):
            _read(file, containers[file], None, trust=False)  # for the refusal that names what it holds
    source = transformers_models.from_folder(folder, config, options.trust)
    source = sentence_models.with_sentence_modules(
        source, folder, lambda file: _read(file, identify(existing_file(file)), None, options.trust)
    )
    return _noting_ignored(source, options, "key")


def _json_object(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(existing_file(path).read_bytes()))
    except (ValueError, TypeError) as error:
        raise LrxError(f"{path}: is not a JSON object ({first_line(error)}).") from error
