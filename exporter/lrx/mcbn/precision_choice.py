"""The --precision of `sample` and `bundle`, which is the lowest that the passes may compute in."""

from dataclasses import replace

from lrx.core.errors import LrxError
from lrx.core.progress import note
from lrx.graph.layers import find_layers
from lrx.graph.model import Model
from lrx.mcbn.draws import Schedule
from lrx.mcbn.statistics import Statistics
from lrx.precision.choices import FLOAT16, INT8, Precision


def choose_precision(schedule: Schedule, statistics: Statistics, model: Model, name: str | None) -> Schedule:
    if name is None:
        return schedule
    precision = Precision.named(name)
    if precision is not Precision.INT8:
        _require_at_least(model, precision)
        return schedule
    if not schedule.sampled:
        note(
            "The one pass keeps the model's own precision. For int8, run `lrx rewrite --precision int8` and record "
            "its result."
        )
        return schedule
    if statistics.int8 is None:
        raise LrxError(
            "--precision int8: these statistics hold no ranges for it. Run `lrx record` again, with --holdout DATA."
        )
    if statistics.int8.skip_reason:
        note(f"The passes keep the model's own precision, because {statistics.int8.skip_reason}.")
        return schedule
    return replace(schedule, int8=statistics.int8)


def _require_at_least(model: Model, precision: Precision) -> None:
    too_low = {INT8, "uint8", *([FLOAT16] if precision is Precision.FP32 else [])}
    own = {layer.precision for layer in find_layers(model)}
    if found := sorted(each for each in too_low if each in own):
        raise LrxError(
            f"--precision {precision}: the model itself computes in {found[0]}. Leave the option out, or record a "
            "float32 model."
        )
    if precision is Precision.FP16 and FLOAT16 not in own:
        note("The passes keep the model's own precision. For fp16, run `lrx rewrite --precision fp16` and record that.")
