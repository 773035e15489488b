"""What every stage of a command shares."""

from dataclasses import dataclass, field

import numpy as np

from lrx.core.progress import Progress
from lrx.runtime.devices import CPU, Device


@dataclass(frozen=True)
class Context:
    device: Device = CPU
    batch_size: int = 1
    seed: int = 0
    progress: Progress = field(default_factory=Progress)
    algebra_device: Device | None = None  # a GPU that large linear algebra may use, although models run on the CPU

    def rng(self) -> np.random.Generator:
        """A fresh generator, so that a stage's choices do not depend on which stages ran before it."""
        return np.random.default_rng(self.seed)
