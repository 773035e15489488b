"""The stage of `--precision`."""

from dataclasses import dataclass, replace

from lrx.core.errors import LrxError
from lrx.core.tensors import Feeds
from lrx.graph.layers import Layer, find_layers
from lrx.graph.model import Model
from lrx.lowrank.job import PairingJob
from lrx.lowrank.speed import AsDeployed
from lrx.passes.fold_norms import fold_norms
from lrx.precision.choices import Lowered
from lrx.precision.eligibility import fit_skip_reason
from lrx.precision.int8 import TOLERANCE, Int8Job, lower_to_int8
from lrx.precision.speed import faster_in_int8, for_timing
from lrx.rewriting.options import Precision
from lrx.rewriting.stages import Rewritten
from lrx.runtime.context import Context


@dataclass(frozen=True)
class LowerPrecision:
    precision: Precision
    only_chosen_layers: bool = False  # or else the whole model
    tolerance: float = TOLERANCE  # see `precision.int8`

    def __call__(self, rewritten: Rewritten, job: PairingJob, context: Context) -> Rewritten:
        names = {layer.name for layer in job.layers} if self.only_chosen_layers else None
        lowered = self._lowered(rewritten.model, names, job, context)
        if not any(choice.precision != "fp32" for choice in lowered.layers.values()) and not rewritten.plan.pairs:
            reasons = [f" {name}: {each.reason}." for name, each in lowered.layers.items() if each.reason]
            if lowered.model.nbytes > 0.99 * rewritten.model.nbytes and self.precision is not Precision.FP32:
                raise LrxError(f"--precision {self.precision}: no layer can be lowered.{''.join(reasons[-3:])}")
        return replace(rewritten, model=lowered.model, precisions=lowered.layers, weights=rewritten.model.weight_count)

    def _lowered(self, model: Model, names: set[str] | None, job: PairingJob, context: Context) -> Lowered:
        if self.precision is Precision.INT8:
            assert job.calibration is not None
            return lower_to_int8(
                Int8Job(model, names, job.calibration, job.first_token_shares, self.tolerance), context
            )
        return Lowered(model, {})


def int8_where_faster(model: Model, context: Context) -> AsDeployed:
    """For timing a layer's pairs: in int8 if the layer itself is faster so, and otherwise as they are."""

    def usable(source: Model) -> list[Layer]:
        return [layer for layer in find_layers(source) if not fit_skip_reason(layer)]

    folded = fold_norms(model, usable(model))
    integer = {layer.name for layer in faster_in_int8(folded, usable(folded), context)}

    def as_deployed(layer: Layer, alone: Model, feeds: Feeds) -> Model:
        return for_timing(alone, usable(alone), feeds) if layer.name in integer else alone

    return as_deployed
