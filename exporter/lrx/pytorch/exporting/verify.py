"""Comparing the exported file with PyTorch, and PyTorch with the outputs that the user recorded."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lrx.core.errors import LrxError
from lrx.core.tensors import Array
from lrx.graph.files import load
from lrx.graph.model import Model
from lrx.pytorch.exporting.inputs.examples import Example, as_tensor
from lrx.pytorch.exporting.inputs.shape_plan import reference_run
from lrx.pytorch.exporting.tracing.exporters import ExportJob
from lrx.pytorch.flat_model import FlatModel
from lrx.runtime.devices import CPU
from lrx.runtime.session import Session

# Of an output's largest magnitude. The user's outputs may come from a GPU, in TF32 or half precision.
TOLERANCE = 1e-3
RECORDED_TOLERANCE = 1e-2


class Mismatch(LrxError):
    """The file does not compute what the model does."""


def verify_file(path: Path, job: ExportJob) -> float:
    """The largest absolute difference from PyTorch over all reference runs, or Mismatch."""
    session = opened(lambda: load(path))
    errors = []
    for reference in job.plan.references:
        feeds = {name: tensor.numpy() for name, tensor in zip(job.inputs, reference.inputs.values(), strict=True)}
        actual = run_on(session, feeds, str(reference))
        for name, expected in zip(job.outputs, reference.outputs.values(), strict=True):
            tolerance = RECORDED_TOLERANCE if expected.dtype == torch.float16 else TOLERANCE
            if fault := fault_in(actual[name], expected.numpy(), tolerance):
                raise Mismatch(f"on {reference}, the export's {name} {fault} in PyTorch")
            errors.append(largest_difference(actual[name], expected.numpy()))
    return max(errors)


def opened(read: Callable[[], Model]) -> Session:
    try:
        return Session(read(), CPU)
    except LrxError as error:
        raise Mismatch(f"ONNX Runtime cannot load the export ({error})") from error


def run_on(session: Session, feeds: Mapping[str, Array], subject: str) -> Mapping[str, Array]:
    try:
        return session.run(feeds)
    except LrxError as error:
        raise Mismatch(f"the export fails on {subject} ({error})") from error


def verify_recorded(model: FlatModel, example: Example, architecture: str) -> None:
    """Require that the module as it was rebuilt gives the outputs in the example."""
    actual = reference_run(model, example.inputs).outputs
    aliases = {f"output_{key}": name for index, name in enumerate(actual) for key in (index, name)}
    aliases |= {"output": next(iter(actual))} | {name: name for name in actual}
    for key, recorded in example.outputs.items():
        if key not in aliases:
            raise LrxError(
                f"--example: '{key}' is neither an input of the model nor one of its outputs ({', '.join(actual)})."
            )
        computed = actual[aliases[key]]
        expected = _rows_that_ran(recorded, computed.shape, example.rows_given)
        if fault := fault_in(computed.numpy(), expected.numpy(), RECORDED_TOLERANCE):
            raise LrxError(
                f"{architecture} does not reproduce the example: its {aliases[key]} {fault} in '{key}'. Check --arch "
                "and --arch-args (weights do not show strides or dilation), and that it was computed in eval mode."
            )


def _rows_that_ran(recorded: Any, shape: torch.Size, rows_given: int) -> torch.Tensor:
    """`recorded`, cut to `shape` along whichever axes count the example's rows."""
    sizes = zip(recorded.shape, shape, strict=False)
    return as_tensor(recorded[(*(slice(ran if given == rows_given else None) for given, ran in sizes), ...)])


def fault_in(actual: Array, expected: Array, tolerance: float) -> str | None:
    if actual.squeeze().shape != expected.squeeze().shape:
        return f"has shape {list(actual.shape)}, against {list(expected.shape)}"
    if expected.dtype.kind != "f":  # labels from an argmax, which rounding flips at a near tie
        wrong = np.count_nonzero(actual.ravel() != expected.ravel())
        return f"differs in {wrong} of the {expected.size} values" if wrong > tolerance * expected.size else None
    scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    difference = largest_difference(actual, expected)
    return (
        None if difference <= tolerance * scale + 1e-6 else f"differs by {difference:.3g} from values up to {scale:.3g}"
    )


def largest_difference(actual: Array, expected: Array) -> float:
    ours = actual.ravel().astype(np.float64)
    theirs = expected.ravel().astype(np.float64)
    unequal = ours != theirs  # equal infinities have no difference
    return float(np.abs(ours[unequal] - theirs[unequal]).max(initial=0))
