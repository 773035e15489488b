"""The layers that turn a transformer's token states into one embedding, as sentence-transformers defines them."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn


class SentenceEncoder(nn.Module):
    def __init__(self, transformer: nn.Module, poolings: Sequence[str], layers: Sequence[nn.Module]) -> None:
        super().__init__()
        self.transformer = transformer
        self.config = transformer.config
        self.poolings = tuple(poolings)
        self.head = nn.Sequential(*layers)

    def forward(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, token_type_ids: Tensor | None = None
    ) -> dict[str, Tensor]:
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        segments = {} if token_type_ids is None else {"token_type_ids": token_type_ids}
        states = self.transformer(input_ids=input_ids, attention_mask=mask, **segments)[0]
        weights = mask.unsqueeze(-1).to(states.dtype)
        pooled = torch.cat([POOLINGS[name](states, weights) for name in self.poolings], dim=1)
        return {"sentence_embedding": self.head(pooled)}


class Normalize(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.normalize(x, dim=-1)


class Truncate(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.features = features

    def forward(self, x: Tensor) -> Tensor:
        return x[:, : self.features]


def _mean(states: Tensor, weights: Tensor) -> Tensor:
    return (states * weights).sum(dim=1) / weights.sum(dim=1).clamp(min=1e-9)


def _nth(states: Tensor, mask: Tensor, place: Tensor | int) -> Tensor:
    """The state of each text's token at `place`, counting from 1, whichever side the padding is on."""
    return (states * mask * (mask.cumsum(dim=1) == place)).sum(dim=1)


# Each takes states [N, tokens, features] and a mask [N, tokens, 1].
POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda states, mask: _nth(states, mask, 1),
    "max": lambda states, mask: states.masked_fill(mask == 0, -torch.inf).amax(dim=1),
    "mean": _mean,
    "mean_sqrt_len_tokens": lambda states, mask: _mean(states, mask) * mask.sum(dim=1).sqrt(),
    "weightedmean": lambda states, mask: _mean(states, mask * mask.cumsum(dim=1)),
    "lasttoken": lambda states, mask: _nth(states, mask, mask.sum(dim=1, keepdim=True)),
}
