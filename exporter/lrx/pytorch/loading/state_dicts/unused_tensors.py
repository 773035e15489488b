"""Telling the tensors of a state dict that no layer computes with from those of a layer that the model lacks."""

import re

import torch
from torch import nn

from lrx.pytorch.loading.checkpoints import StateDict

# What a profiler such as thop leaves on every layer, a loss function's class weights, and a training loop's counters.
_PROFILE = re.compile(r"(.*\.)?_*(total_ops|total_params|flops|macs)_*")
_LOSS = re.compile(r"(.*\.)?(\w+_)?(criterion|loss)(_fn|_func|_function)?\.(pos_)?weight")
_PROGRESS = re.compile(r"(.*\.)?((\w+_)?(epochs?|steps?|iter|iterations?|updates|loss|acc|accuracy|lr)|best_\w+)")
_AVERAGE = re.compile(r"(?<![a-z0-9])((model|module)[._])?(ema|swa|shadow)([._](model|module))?(?![a-z0-9])", re.I)


def unused_keys(left: StateDict, loaded: StateDict, module: nn.Module) -> set[str]:
    """The keys of `left` that can go. `loaded` holds the tensors that `module` takes, under its own names."""
    computed = dict(module.named_buffers())
    unused = _averaged_copies(left, loaded)
    for key, tensor in left.items():
        counter = tensor.numel() == 1 and (_PROFILE.fullmatch(key) or _PROGRESS.fullmatch(key))
        class_weights = tensor.ndim <= 1 and _LOSS.fullmatch(key)
        if counter or class_weights or _is_recomputed(key, tensor, computed):
            unused.add(key)
    return unused


def _suffixes(key: str) -> list[str]:
    """`key`, and what is left of it as one prefix after another is taken off."""
    return [key[start:] for start in (0, *(mark.end() for mark in re.finditer(r"[._]", key)))]


def _is_recomputed(key: str, tensor: torch.Tensor, buffers: StateDict) -> bool:
    """Whether the model builds these very values itself, as a buffer that it no longer saves."""
    own = next((buffers[suffix] for suffix in _suffixes(key) if suffix in buffers), None)
    return own is not None and not own.is_meta and torch.equal(own.cpu().to(tensor.dtype), tensor)


def _averaged_copies(left: StateDict, loaded: StateDict) -> set[str]:
    """A moving average repeats every weight. A layer that happens to be called `ema` does not."""
    originals = {_letters(name): tensor for name, tensor in loaded.items()}
    averaged = [key for key in left if _AVERAGE.search(key)]
    copies = {}
    for key in averaged:
        name = next((name for name in map(_letters, _suffixes(_AVERAGE.sub("", key))) if name in originals), None)
        if name is not None and originals[name].shape == left[key].shape:
            copies[key] = name
    if not copies or {name for name, tensor in originals.items() if tensor.ndim > 1} - set(copies.values()):
        return set()
    return set(copies) | {key for key in averaged if left[key].ndim == 0}  # with the decay and the like


def _letters(name: str) -> str:
    """A buffer's name cannot hold dots, so the copies' names replace them or leave them out."""
    return re.sub(r"[\W_]", "", name)
