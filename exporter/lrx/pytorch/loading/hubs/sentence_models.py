"""A sentence-transformers folder: a transformer, followed by the modules that its modules.json lists."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from lrx.core.errors import LrxError, first_line
from lrx.core.tasks import Task
from lrx.pytorch.loading.hubs.sentence_layers import POOLINGS, Normalize, SentenceEncoder, Truncate
from lrx.pytorch.loading.torch_model import TorchModel

ReadWeights = Callable[[Path], Any]

# Older folders have a switch for each pooling. Their results are joined in this order.
_SWITCHES = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
_ACTIVATIONS = {kind.__name__: kind for kind in (nn.Identity, nn.Tanh, nn.ReLU, nn.GELU, nn.SiLU, nn.Sigmoid)}


class _Unsupported(Exception):
    """Its text completes "it has"."""


def with_sentence_modules(source: TorchModel, folder: Path, read_weights: ReadWeights) -> TorchModel:
    """`source`, which is the folder's transformer, with any modules that follow it."""
    try:
        modules = _settings(folder / "modules.json") or []
        return _encoder(source, folder, modules, read_weights) if len(modules) > 1 else source
    except _Unsupported as reason:
        raise LrxError(
            f"{folder}: lrx cannot reproduce this sentence-transformers model, because it has {reason}. "
            "To export its transformer alone, copy the folder without modules.json."
        ) from None
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError) as error:
        raise LrxError(f"{folder}: its sentence-transformers modules are damaged ({first_line(error)}).") from error


def _encoder(source: TorchModel, folder: Path, modules: list[dict[str, str]], read_weights: ReadWeights) -> TorchModel:
    kinds = [_kind(module["type"]) for module in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or not set(kinds[2:]) <= {"Dense", "Normalize"}:
        raise _Unsupported(f"the modules {', '.join(kinds)}")
    if any(Path(module["path"]).name != module["path"] or module["path"] == ".." for module in modules):
        raise _Unsupported("modules outside its folder")
    overall = _settings(folder / "config_sentence_transformers.json") or {}
    if (overall.get("prompts") or {}).get(overall.get("default_prompt_name")):
        raise _Unsupported("a default prompt")
    folders = [folder / module["path"] for module in modules]
    layers = [_layer(kind, each, read_weights) for kind, each in zip(kinds[2:], folders[2:], strict=True)]
    if overall.get("truncate_dim"):
        layers.append(Truncate(int(overall["truncate_dim"])))
    tokenizer = source.preprocessing.tokenizer
    if tokenizer:
        tokenizer = _adjusted(tokenizer, _settings(folder / "sentence_bert_config.json") or {})
    return replace(
        source,
        module=SentenceEncoder(source.module, _poolings(_settings(folders[1] / "config.json")), layers),
        preprocessing=replace(source.preprocessing, classes=None, tokenizer=tokenizer),
        task=Task.EMBEDDING,
    )


def _settings(file: Path) -> Any:
    return json.loads(file.read_bytes()) if file.is_file() else None


def _kind(name: str) -> str:
    """The library has moved its classes between packages. A class from elsewhere keeps its whole name."""
    return name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name


def _poolings(config: Mapping[str, Any]) -> list[str]:
    named = config.get("pooling_mode") or [name for key, name in _SWITCHES.items() if config.get(key)] or "mean"
    names = [named] if isinstance(named, str) else list(named)
    if unknown := [name for name in names if name not in POOLINGS]:
        raise _Unsupported(f"the pooling {unknown[0]}")
    return names


def _layer(kind: str, folder: Path, read_weights: ReadWeights) -> nn.Module:
    config = _settings(folder / "config.json") or {}
    keys = {config.get(key) for key in ("module_input_name", "module_output_name")}
    if config.get("use_residual") or not keys <= {None, "sentence_embedding"}:
        raise _Unsupported(f"a {kind} module with a residual, or on other values than the sentence's embedding")
    if kind == "Normalize":
        return Normalize()
    activation = config.get("activation_function", "torch.nn.Tanh")
    if not activation.startswith("torch.") or activation.rpartition(".")[2] not in _ACTIVATIONS:
        raise _Unsupported(f"the activation {activation}")
    dense = nn.Sequential()
    dense.add_module("linear", nn.Linear(config["in_features"], config["out_features"], config.get("bias", True)))
    dense.add_module("activation", _ACTIVATIONS[activation.rpartition(".")[2]]())
    safe = folder / "model.safetensors"
    dense.load_state_dict(read_weights(safe if safe.is_file() else folder / "pytorch_model.bin"))
    return dense


def _adjusted(stored: str, config: Mapping[str, Any]) -> str:
    """The tokenizer, with the length and the letter case that sentence-transformers gives it."""
    from tokenizers import Tokenizer, normalizers

    if config.get("processing_kwargs"):
        raise _Unsupported("processing_kwargs")
    tokenizer = Tokenizer.from_str(stored)
    if config.get("max_seq_length"):
        tokenizer.enable_truncation(**(tokenizer.truncation or {}) | {"max_length": config["max_seq_length"]})
    if config.get("do_lower_case"):
        others = [] if tokenizer.normalizer is None else [tokenizer.normalizer]
        tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *others])
    return str(tokenizer.to_str())
