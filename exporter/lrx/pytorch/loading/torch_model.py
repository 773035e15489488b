"""The options for loading a model, and the loaded model with what is known about it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import nn

from lrx.core.errors import LrxError
from lrx.core.preprocessing import Preprocessing
from lrx.core.tasks import Task
from lrx.pytorch.loading.pickles.stand_ins import StandInWatch

TOKENS = 16  # the length of a made-up input sequence


@dataclass(frozen=True)
class LoadOptions:
    """How to turn a file into a module."""

    arch: str | None = None
    arch_args: Mapping[str, Any] = field(default_factory=dict)
    key: str | None = None
    trust: bool = False


@dataclass(frozen=True)
class TorchModel:
    """A module, with whatever its origin says about it."""

    module: nn.Module
    architecture: str
    assumptions: tuple[str, ...] = ()
    input_shape: tuple[int, ...] | None = None
    example: Mapping[str, torch.Tensor] | None = None
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    program: torch.export.ExportedProgram | None = None
    stand_ins: StandInWatch = field(default_factory=StandInWatch)
    task: Task | None = None
    processor_inputs: tuple[str, ...] = ()  # what its tokenizer or processor feeds, the main input first
    unsupported: str | None = None  # why `preprocessing` cannot hold what the model's library does to images

    def accepting(self, named: Preprocessing) -> Self:
        """This source, unless its preprocessing is unsupported and the user has `named` none to use instead."""
        if self.unsupported is None:
            return self
        if not (named.named or named.resizes):
            raise LrxError(
                f"{self.architecture}: lrx cannot reproduce its preprocessing: {self.unsupported}. "
                "Name the one to store with --resize and either --normalize or --mean and --std. "
                "To give the model only arrays that you have preprocessed yourself, add --normalize none."
            )
        remark = f"Stored the preprocessing that the options name, which is not the model's own: {self.unsupported}."
        return replace(self, assumptions=(*self.assumptions, remark))
