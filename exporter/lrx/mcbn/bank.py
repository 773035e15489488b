"""A bank of draws. One draw is one batch's means and variances for all the sampled layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from lrx.core.tensors import Array, Feeds
from lrx.graph.layers import Norm


@dataclass(frozen=True, eq=False)
class Bank:
    norms: Sequence[Norm]
    mean: Array  # [draws, the channels of all the norms, end to end]
    var: Array

    def __len__(self) -> int:
        return len(self.mean)

    @classmethod
    def empty(cls) -> Self:
        """That of a model without BatchNorm."""
        return cls([], np.empty((0, 0)), np.empty((0, 0)))

    @classmethod
    def from_feeds(cls, norms: Sequence[Norm], feeds: Feeds) -> Self:
        return cls(norms, *(np.hstack([feeds[norm.keys[i]] for norm in norms], dtype=np.float64) for i in (0, 1)))

    @classmethod
    def running(cls, norms: Sequence[Norm]) -> Self:
        """The trained running statistics, as one draw."""
        return cls(norms, *(np.hstack([norm.parameters[i] for norm in norms])[None] for i in (2, 3)))

    @property
    def epsilon(self) -> Array:
        return np.repeat([norm.epsilon for norm in self.norms], [norm.channels for norm in self.norms])

    def by_norm(self, values: Array) -> list[Array]:
        """Cut the last axis of `values` into one piece for each norm."""
        return np.split(values, np.cumsum([norm.channels for norm in self.norms], dtype=int), axis=-1)[:-1]

    def feeds(self) -> Feeds:
        """float32 [draws, channels] under each input name of the MCBN model."""
        pieces = zip(self.norms, self.by_norm(self.mean), self.by_norm(self.var), strict=True)
        return {key: x.astype(np.float32) for norm, *both in pieces for key, x in zip(norm.keys, both, strict=True)}

    def take(self, draws: Array) -> "Bank":
        return Bank(self.norms, self.mean[draws], self.var[draws])

    def followed_by(self, *others: "Bank") -> "Bank":
        banks = (self, *others)
        return Bank(self.norms, np.vstack([bank.mean for bank in banks]), np.vstack([bank.var for bank in banks]))
