"""Weights that a state dict holds in two parts, because the model was pruned or weight-normalised in training."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import torch

from lrx.pytorch.loading.checkpoints import StateDict

Formula = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class SplitWeight:
    keys: tuple[str, str]
    formula: Formula

    def joined(self, state: StateDict) -> torch.Tensor:
        return self.formula(*(state[key] for key in self.keys))


def _masked(mask: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return weight * mask.to(weight.dtype)


def _normalized(length: torch.Tensor, direction: torch.Tensor) -> torch.Tensor:
    """Each norm is taken over the axes along which `length` does not vary."""
    norm = direction.float().square().sum_to_size(length.shape).sqrt()
    return (direction * (length / norm)).to(direction.dtype)


# The pattern of the first part's key, then the second part's key and the weight's own, as templates.
_FORMS: tuple[tuple[str, str, str, Formula], ...] = (
    (r"(.+)_mask", r"\1_orig", r"\1", _masked),
    (r"(.+)_g", r"\1_v", r"\1", _normalized),
    (r"(.*)parametrizations\.(\w+)\.original0", r"\1parametrizations.\2.original1", r"\1\2", _normalized),
)


def split_weights(state: StateDict) -> dict[str, SplitWeight]:
    """The weights that `state` lacks but can be computed from it, under the keys that they would have."""
    found = {}
    for pattern, partner, whole, formula in _FORMS:
        for match in filter(None, map(re.compile(pattern).fullmatch, state)):
            keys = (match[0], match.expand(partner))
            if match.expand(whole) not in state and _broadcasts(state[keys[0]], state.get(keys[1])):
                found[match.expand(whole)] = SplitWeight(keys, formula)
    return found


def _broadcasts(factor: object, weight: object) -> bool:
    if not isinstance(factor, torch.Tensor) or not isinstance(weight, torch.Tensor):
        return False
    sizes = zip(factor.shape, weight.shape, strict=False)
    return factor.ndim in (0, weight.ndim) and all(ours in (1, theirs) for ours, theirs in sizes)
