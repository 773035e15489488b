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
from lrx.pytorch import huggingface, programs, timm_models, zoo
from lrx.pytorch.builders import construct
from lrx.pytorch.checkpoints import State, find_model
from lrx.pytorch.containers import Container, damaged, identify
from lrx.pytorch.modules import class_name, prepare, private_copy, unwrapped
from lrx.pytorch.pickles import require_plain_names, unpickle
from lrx.pytorch.source import Request, Source
from lrx.pytorch.standins import Watch
from lrx.pytorch.usercode import UserCode, import_user_code, importable, is_user_code
from lrx.pytorch.weights import load_weights


def load(model: PathLike | nn.Module, request: Request) -> Source:
    source = _load(model, request)
    if source.program is not None:
        return source
    return replace(source, assumptions=source.assumptions + prepare(source.module))


def _load(model: PathLike | nn.Module, request: Request) -> Source:
    if isinstance(model, nn.Module):
        return _ignoring(_whole(private_copy(unwrapped(model))), request, "arch", "arch_args", "key")
    if not isinstance(model, str | os.PathLike):
        raise LrxError(
            f"model: expected a path or a torch.nn.Module, not {type(model).__name__}. "
            "Load a state dict into its module first."
        )
    if str(model).startswith("timm:"):
        source = timm_models.pretrained(str(model).removeprefix("timm:"), request.arch_args)
        return _ignoring(source, request, "arch", "key")
    if Path(model).is_dir():
        return _ignoring(_from_folder(Path(model), request), request, "arch", "arch_args")
    return _from_file(existing_file(model), request)


def _ignoring(source: Source, request: Request, *options: str) -> Source:
    """`source`, with a remark if any of these options was given."""
    given = " and ".join(f"--{option.replace('_', '-')}" for option in options if getattr(request, option))
    remarks = (f"Ignored {given}: the model comes whole, so there is nothing to build or choose.",) if given else ()
    return replace(source, assumptions=source.assumptions + remarks)


def _whole(module: nn.Module) -> Source:
    # These families take any size, but each member was trained at its own.
    sized = type(module).__module__ in ("torchvision.models.efficientnet", "torchvision.models.swin_transformer")
    member = zoo.recognise(dict(module.state_dict()), {}) if sized else None
    return Source(module, class_name(module), input_shape=member.input_shape if member else None)


def _from_file(path: Path, request: Request) -> Source:
    container = identify(path)
    if container in (Container.TORCHSCRIPT, Container.EXPORTED):
        read = programs.load_script if container is Container.TORCHSCRIPT else programs.load_exported
        return _ignoring(read(path, request.trust), request, "arch", "arch_args", "key")
    code = import_user_code(request.arch) if request.arch and is_user_code(request.arch) else None
    found, remarks = find_model(_read(path, container, code, request.trust), path, request.key)
    if isinstance(found, nn.Module):
        if not request.trust:
            require_plain_names(path, found)
        unused = ("arch_args",) if code else ("arch", "arch_args")
        source = _ignoring(_whole(unwrapped(found)), request, *unused)
        if not request.trust:
            source = replace(source, stand_ins=Watch(source.module))
    else:
        source = _around(found, path, code, request)
    return replace(source, assumptions=remarks + source.assumptions)


def _read(path: Path, container: Container, code: UserCode | None, trust: bool) -> object:
    if container is not Container.SAFETENSORS:
        return unpickle(path, container, code, trust)
    try:
        return safetensors.torch.load_file(path)
    except safetensors.SafetensorError as error:
        raise damaged(path, error) from error


def _around(state: State, path: Path, code: UserCode | None, request: Request) -> Source:
    """The architecture that was named, or else recognised, holding `state`."""
    if request.arch is None:
        return _recognised(state, path, request)
    if code:
        with importable(*code.folders):
            module = unwrapped(construct(code.builder, request.arch, request.arch_args))
        remarks = load_weights(module, state, request.arch)
        if getattr(code.builder, "__module__", "").startswith("torchvision."):
            zoo.require_transform_input(module, request.arch, request.arch_args)
        return Source(module, request.arch, remarks)
    if request.arch.startswith("timm:"):
        return timm_models.build(request.arch.removeprefix("timm:"), state, request.arch_args)
    return zoo.build(request.arch, state, request.arch_args)


def _recognised(state: State, path: Path, request: Request) -> Source:
    source = zoo.recognise(state, request.arch_args)
    if source is None:
        folder = f" For a Hugging Face model, name its folder: {path.parent}" * path.with_name("config.json").exists()
        raise LrxError(
            f"{path}: holds weights only ({', '.join(list(state)[:2])}, ...), and they fit no torchvision model. "
            f"Name the architecture: --arch FILE.py:CALLABLE, PACKAGE.MODULE:CALLABLE or timm:NAME.{folder}"
        )
    remark = (
        f"Assumed torchvision's {source.architecture} from the names and shapes of the weights, which do not show "
        "strides, dilation or activations. --arch names another; outputs in --example confirm it."
    )
    return replace(source, assumptions=(remark, *source.assumptions))


def _from_folder(folder: Path, request: Request) -> Source:
    if not (folder / "config.json").is_file():
        raise LrxError(f"{folder}: is a folder without config.json, so not a Hugging Face model. Name the model file.")
    config = _json_object(folder / "config.json")
    if isinstance(config.get("architecture"), str):
        weights = existing_file(timm_models.weights_file(folder))
        found = find_model(_read(weights, identify(weights), None, request.trust), weights, request.key)[0]
        return timm_models.from_config(config, found if isinstance(found, dict) else found.state_dict())
    files = sorted(folder.glob("*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))
    if not files:
        raise LrxError(f"{folder}: holds no weights. Expected model.safetensors or pytorch_model.bin.")
    containers = {file: identify(existing_file(file)) for file in files}
    if not request.trust:
        for file in (file for file in files if containers[file] is not Container.SAFETENSORS):
            _read(file, containers[file], None, trust=False)  # for the refusal that names what it holds
    return _ignoring(huggingface.from_folder(folder, config, request.trust), request, "key")


def _json_object(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(existing_file(path).read_bytes()))
    except (ValueError, TypeError) as error:
        raise LrxError(f"{path}: is not a JSON object ({first_line(error)}).") from error
