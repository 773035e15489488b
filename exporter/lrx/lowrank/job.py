"""What the low-rank stages work from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from lrx.calibration.data import Calibration
from lrx.calibration.perturbation import first_token_shares
from lrx.graph.layers import Layer
from lrx.graph.model import Model
from lrx.lowrank.solve import SolverOptions
from lrx.runtime.context import Context


@dataclass(frozen=True, eq=False)
class PairingJob:
    model: Model
    layers: Sequence[Layer]  # those that may be changed
    calibration: Calibration | None = None
    first_token_shares: Mapping[str, float] = field(default_factory=dict)  # by layer name
    solver: SolverOptions = field(default_factory=SolverOptions)


def with_tokens_weighed(job: PairingJob, context: Context) -> PairingJob:
    """The job with its `first_token_shares` measured, if it has calibration data."""
    if job.calibration is None:
        return job
    layers = [layer for layer in job.layers if not layer.skip_reason]
    return replace(job, first_token_shares=first_token_shares(job.model, layers, job.calibration.batches[0], context))
