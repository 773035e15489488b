"""Finding the model among the other things that a training run saves."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from lrx.core.errors import LrxError

StateDict = dict[str, Any]  # tensors, and whatever a module's get_extra_state returned

_USUAL_KEYS = ("state_dict", "model_state_dict", "model", "model_state", "net", "network", "module", "weights")
_NOT_WEIGHTS = re.compile(r"optim|^opt(_|$)|sched|scaler|callback|loops|rng|criterion|loss|hyper_param", re.IGNORECASE)


def find_model(saved: object, path: Path, key: str | None) -> tuple[nn.Module | StateDict, tuple[str, ...]]:
    """The module or state dict in `saved`, and a remark if there were others to choose from."""
    found = dict(_candidates(saved, ""))
    if not found:
        raise LrxError(
            f"{path}: holds a {type(saved).__name__} with no model or weights in it. "
            "Save with torch.save(model, ...) or torch.save(model.state_dict(), ...)."
        )
    if key is not None:
        return _select(found, key, path), ()
    first, *others = sorted(found, key=_preference)
    if not others:
        return found[first], ()
    if _preference(first) == _preference(others[0]):
        raise LrxError(f"{path}: holds several models ({', '.join(found)}). Choose one, as in --key {first}.")
    others = [other for other in others if other]
    remark = f"Took the weights under '{first}'. The file also holds {', '.join(others)}, which --key can select."
    return found[first], (remark,) if others else ()


def _candidates(saved: object, where: str, depth: int = 0) -> Iterator[tuple[str, nn.Module | StateDict]]:
    if isinstance(saved, nn.Module):
        yield where, saved
    elif isinstance(saved, tuple | list):
        yield from _candidates({str(index): item for index, item in enumerate(saved[:8])}, where, depth)
    elif isinstance(saved, Mapping) and depth < 4:
        named = {name: value for name, value in saved.items() if isinstance(name, str)}
        tensors = {name: value for name, value in named.items() if isinstance(value, torch.Tensor)}
        extra = {name: value for name, value in named.items() if name.endswith("_extra_state")}
        if any(tensor.ndim for tensor in tensors.values()):
            yield where, tensors | extra
        for name, value in named.items():
            if name not in extra and not _NOT_WEIGHTS.search(name):
                yield from _candidates(value, f"{where}.{name}" if where else name, depth + 1)


def _preference(where: str) -> tuple[bool, int]:
    """Usual names first and averaged copies last. Loose tensors beside a state dict are not the model."""
    last = where.rpartition(".")[2]
    rank = _USUAL_KEYS.index(last) if last in _USUAL_KEYS else len(_USUAL_KEYS) + (not where)
    return "ema" in re.split(r"[._]", where.lower()), rank


def _select(found: Mapping[str, nn.Module | StateDict], key: str, path: Path) -> nn.Module | StateDict:
    """`key` is an entry of the checkpoint, or else a prefix of the weights' names."""
    if key in found:
        return found[key]
    prefix = key.rstrip(".") + "."
    for state in (found[where] for where in sorted(found, key=_preference)):
        if isinstance(state, dict) and any(name.startswith(prefix) for name in state):
            return {name.removeprefix(prefix): tensor for name, tensor in state.items() if name.startswith(prefix)}
    entries = ", ".join(where for where in found if where) or "one bare model"
    raise LrxError(f"--key {key}: {path} has no such entry or prefix. It holds {entries}.")
