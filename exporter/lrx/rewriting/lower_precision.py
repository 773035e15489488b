"""The stage of `--precision`."""

from dataclasses import dataclass, replace

from lrx.core.tensors import Feeds
from lrx.graph.layers import Layer, find_layers
from lrx.graph.model import Model
from lrx.lowrank.job import PairingJob
from lrx.lowrank.speed import AsDeployed
from lrx.passes.float_types import to_float32
from lrx.passes.fold_norms import fold_norms
from lrx.precision.choices import LayerPrecision, Lowered
from lrx.precision.eligibility import fit_skip_reason
from lrx.precision.float16 import lower_to_float16, store_in_float16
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
    only_stored: str | None = None  # for fp16: why the weights alone are lowered, if they are

    def __call__(self, rewritten: Rewritten, job: PairingJob, context: Context) -> Rewritten:
        names = {layer.name for layer in job.layers} if self.only_chosen_layers else None
        lowered = self._lowered(rewritten.model, names, job, context)
        return replace(rewritten, model=lowered.model, precisions=lowered.layers, weights=rewritten.model.weight_count)

    def _lowered(self, model: Model, names: set[str] | None, job: PairingJob, context: Context) -> Lowered:
        if self.precision is Precision.INT8:
            assert job.calibration is not None
            return lower_to_int8(
                Int8Job(model, names, job.calibration, job.first_token_shares, self.tolerance), context
            )
        if self.precision is Precision.FP32:  # `in_working_precision` has done the work
            return Lowered(model, {layer.name: LayerPrecision(layer.precision) for layer in find_layers(model)})
        if job.calibration is None:
            return store_in_float16(model, names, "only --calib DATA can show that its values fit in float16")
        if self.only_stored:
            return store_in_float16(model, names, self.only_stored)
        return lower_to_float16(model, names, job.calibration, context)


def in_working_precision(model: Model, precision: Precision | None) -> Model:
    """The model that the stages start from. For fp32 and int8, whatever is in float16 becomes float32 first."""
    return to_float32(model) if precision in (Precision.FP32, Precision.INT8) else model


def int8_where_faster(model: Model, context: Context) -> AsDeployed:
    """For timing a layer's pairs: in int8 if the layer itself is faster so, and otherwise as they are."""

    def usable(source: Model) -> list[Layer]:
        return [layer for layer in find_layers(source) if not fit_skip_reason(layer)]

    folded = fold_norms(model, usable(model))
    integer = {layer.name for layer in faster_in_int8(folded, usable(folded), context)}

    def as_deployed(layer: Layer, alone: Model, feeds: Feeds) -> Model:
        return for_timing(alone, usable(alone), feeds) if layer.name in integer else alone

    return as_deployed
