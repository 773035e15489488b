"""Where a stage's linear algebra runs. A GPU takes seconds to start, so it gets only the work that repays them."""

import math
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeVar, TypeVarTuple

from lrx.core.cpus import usable_cpus
from lrx.core.errors import first_line, memory_failure
from lrx.core.progress import note
from lrx.graph.layers import Layer
from lrx.runtime.context import Context
from lrx.runtime.devices import Device, cuda_problem

R = TypeVar("R")
Arguments = TypeVarTuple("Arguments")

_CPU_SPEED = 4e10  # multiplications a second on one core; on 2 and on 16 cores it grew with the root of their number
_TYPICAL_ROWS = 36_000  # that a layer is fitted on

# Seconds of the CPU's work from which a GPU pays, by how much of its start is still to come.
_TO_IMPORT_TORCH = 5.0
_TO_START_CUDA = 1.5
_ONCE_STARTED = 0.05

_usable: dict[Device, bool] = {}  # the devices that have been tried


@dataclass(frozen=True)
class Algebra:
    """Runs functions that are written with `algebra.matrices`, on `gpu` if there is one."""

    gpu: Device | None = None

    def run(self, function: Callable[[*Arguments], R], *arguments: *Arguments) -> R:
        """`function(*arguments)`, from and to NumPy arrays. In between, all of its matrices stay on the device."""
        if self.gpu:
            from lrx.algebra.with_torch import call_on

            try:
                return call_on(self.gpu, function, *arguments)
            except RuntimeError as error:  # torch raises these, and `call_on` has left the arguments as they were
                reason = "the GPU ran out of memory" if memory_failure(error) else first_line(error)
                note(f"One layer's linear algebra runs on the CPU: {reason}.")
        return function(*arguments)


ON_THE_CPU = Algebra()


def algebra_for(context: Context, multiplications: float) -> Algebra:
    """The best place for a stage with about this much work."""
    gpu = context.algebra_device or context.device
    if not gpu.accelerated or not _pays(gpu, multiplications):
        return ON_THE_CPU
    if gpu.kind == "cuda" and cuda_problem(gpu):  # `--device auto` on a machine that has no GPU
        return ON_THE_CPU
    if gpu not in _usable:
        problem = _torch_problem(gpu)
        note(f"The linear algebra runs on the CPU: {problem}." if problem else f"The linear algebra runs on {gpu}.")
        _usable[gpu] = problem is None
    return Algebra(gpu) if _usable[gpu] else ON_THE_CPU


def decomposing_work(layers: Iterable[Layer]) -> float:
    """Roughly the multiplications, or their equal in time, that the SVDs of these layers' weights take."""
    sides = (sorted((layer.shape[0], layer.size // layer.shape[0])) for layer in layers)
    return sum(short**2 * (long + 5 * short) for short, long in sides)


def fitting_work(layers: Iterable[Layer]) -> float:
    """The same for fitting them to data: a covariance of the rows, and a few products with the weights."""
    return sum(_TYPICAL_ROWS * ((layer.size // layer.shape[0]) ** 2 / 2 + 3 * layer.size) for layer in layers)


def _pays(gpu: Device, multiplications: float) -> bool:
    start = _ONCE_STARTED if gpu in _usable else _TO_START_CUDA if "torch" in sys.modules else _TO_IMPORT_TORCH
    return multiplications / (_CPU_SPEED * math.sqrt(usable_cpus())) > start


def _torch_problem(gpu: Device) -> str | None:
    try:
        from lrx.algebra.trial import failure_in_trial

        return failure_in_trial(gpu)
    except Exception as error:  # a torch without CUDA raises AssertionError, and a broken one nearly anything
        return f"PyTorch cannot use the GPU ({first_line(error)})"
