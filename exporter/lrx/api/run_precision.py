"""--precision for the commands that run a model as it is: `check`, `sample` and `bundle`."""

from dataclasses import replace

from lrx.api.loading import LoadedModel
from lrx.calibration.data import first_inputs
from lrx.core.errors import LrxError
from lrx.core.progress import note
from lrx.data.dataset import Dataset
from lrx.evaluate.eval_model import EvalModel
from lrx.graph.layers import find_norms
from lrx.graph.model import Model
from lrx.mcbn.draws import Schedule
from lrx.precision.choices import INT8, Precision, lowest_precision
from lrx.runtime.context import Context


def requested(name: str | None, model: Model) -> Precision | None:
    """The precision to lower `model` to, or None if it is to run as it is."""
    if name is None:
        return None
    precision = Precision.named(name)
    own = lowest_precision(model)
    if precision is Precision.INT8:
        return precision
    if own not in (precision, Precision.FP32, "fp64"):
        raise LrxError(
            f"--precision {precision}: the model itself computes in {own}. "
            "Leave the option out, or give a float32 model."
        )
    return precision if precision is Precision.FP16 and own != precision else None


def worth_running(precision: Precision | None, context: Context) -> Precision | None:
    """`precision`, unless this device would be slower in it."""
    if precision is Precision.FP16 and not context.device.accelerated:
        note("The model keeps its own precision, because ONNX Runtime is no faster in fp16 on a CPU.")
        return None
    if precision is Precision.INT8 and context.device.accelerated:
        note(
            "The model keeps its own precision, because ONNX Runtime's CUDA provider computes int8 layers in float32, "
            "with extra kernels. On a GPU use --precision fp16, and for int8 add --device cpu."
        )
        return None
    return precision


def for_check(name: str | None, model: Model, context: Context) -> Precision | None:
    precision = requested(name, model)
    if precision is Precision.INT8 and lowest_precision(model) != INT8:
        raise LrxError("--precision int8: needs calibration. Check the result of `lrx rewrite --precision int8`.")
    return None if precision is Precision.INT8 else worth_running(precision, context)


def in_float16(loaded: LoadedModel, data: Dataset | None, context: Context) -> Model:
    """The model, lowered as `rewrite` would lower it with the first inputs of `data` as its calibration."""
    from lrx.precision.float16 import lower_to_float16, store_in_float16

    if data is None:
        note("Only the weights are stored in fp16. To compute in it, add --holdout DATA, which shows that it is safe.")
        return store_in_float16(loaded.model, None, "there is no data").model
    return lower_to_float16(loaded.model, None, first_inputs(data, loaded.model), context).model


def sampled_in_float16(
    loaded: LoadedModel, eval_model: EvalModel, schedule: Schedule, data: Dataset | None, context: Context
) -> tuple[EvalModel, Schedule]:
    """The same model and draws, for passes in float16. A norm is known by its output, which keeps its name."""
    model = in_float16(loaded, data, context)
    lowered = {norm.output: norm for norm in find_norms(model)}
    norms = [replace(lowered[norm.output], name=norm.name) for norm in schedule.bank.norms]
    return eval_model.edited(model), replace(schedule, bank=replace(schedule.bank, norms=norms))
