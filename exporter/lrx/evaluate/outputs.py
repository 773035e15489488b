"""Choosing the output that a model is judged by, and finding out what it means."""

import math

import numpy as np

from lrx.core.detectors import LISTED_OUTPUTS
from lrx.core.errors import LrxError
from lrx.core.outputs import OutputSpec, Shape, Values
from lrx.core.preprocessing import Preprocessing
from lrx.core.progress import note
from lrx.core.tasks import TASK_KEY, Task
from lrx.core.tensors import Array, Feeds, TensorSpec
from lrx.evaluate.class_axis import find_class_axis
from lrx.evaluate.detectors import describe_boxes, detector_outputs
from lrx.evaluate.shapes import example_feeds, measure_shapes
from lrx.graph.extraction import extract
from lrx.graph.model import Model
from lrx.graph.output_activation import closing_nonlinearities, final_activation
from lrx.runtime.session import Session
from lrx.tasks import definition_of

_PROBE_SCALES = (1.0, -4.0, 50.0)  # large inputs drive a logit out of the range of a probability
_SUM_TOLERANCE = 0.05  # a quantised softmax sums to 1 only roughly
_FEATURE_ENDINGS = {"LayerNormalization", "RMSNormalization", "Tanh"}


def judged_output(model: Model) -> TensorSpec:
    """A model is judged by its first output. All other code learns that from here, or from an `OutputSpec`."""
    return model.outputs[0]


def describe_output(model: Model, task: str | None, preprocessing: Preprocessing) -> OutputSpec:
    """The task is the one named, the one stored in the model, or else the one that the output points to."""
    judged = judged_output(model)
    name = judged.name
    named = task or model.metadata.get(TASK_KEY)
    settled = Task.named(named) if named else None
    if settled is Task.DETECTION or (settled is None and detector_outputs(model) == LISTED_OUTPUTS):
        return describe_boxes(model)
    shape = _shape_for_one_input(model, judged)
    if settled is None and preprocessing.target_std is not None and not preprocessing.classes:
        settled = _regression_if_plausible(model, name, shape)
    if settled and not definition_of(settled).has_classes:
        _require_fit(settled, shape)
        return OutputSpec(name, shape, Values.UNBOUNDED, 1, settled)
    values, summed_axis = _values(model, name, shape)
    class_axis = summed_axis or find_class_axis(model, name, shape)
    if values is Values.FEATURES and (settled or preprocessing.classes):
        values = Values.UNBOUNDED
    if values in (Values.DISTRIBUTION, Values.PROBABILITIES):
        note("The model's outputs are probabilities already, and are read as such.")
    if settled:
        _require_fit(settled, shape)
        return OutputSpec(name, shape, values, class_axis, settled)
    classes_first = shape[-1:] + shape[:-1] if class_axis > 2 else shape
    inferred = next((task for task in Task if definition_of(task).is_suggested_by(classes_first, values)), None)
    assumed = inferred is not None and values is Values.UNBOUNDED and not preprocessing.classes
    return OutputSpec(name, shape, values, class_axis, inferred, assumed)


def _shape_for_one_input(model: Model, output: TensorSpec) -> Shape:
    declared = tuple(size or 0 for size in (output.shape or (0, 0))[1:])
    if 0 not in declared:
        return declared
    return measure_shapes(model, [output.name], example_feeds(model, 2))[0][output.name][1:]


def _regression_if_plausible(model: Model, name: str, shape: Shape) -> Task | None:
    """A stored target scaling suggests a regression, but a table of class numbers has such a scaling too."""
    return Task.REGRESSION if math.prod(shape) == 1 and final_activation(model, name) is None else None


def _values(model: Model, name: str, shape: Shape) -> tuple[Values, int | None]:
    """What the output's numbers are, and the axis along which its probabilities sum to 1, if there is one."""
    activation = final_activation(model, name)
    if activation == "Sigmoid":
        return Values.PROBABILITIES, None
    nonlinearities = closing_nonlinearities(model, name)
    if not nonlinearities:  # it comes straight from a trained linear layer, so running the model would tell nothing
        return Values.UNBOUNDED, None
    outputs = _probe(model, name)
    if outputs is None:
        return Values.DISTRIBUTION if activation else Values.UNBOUNDED, None
    for axis in (axis for axis in (1, len(shape)) if shape and shape[axis - 1] > 1):
        if outputs.min() >= 0 and any(_sums_to(total, outputs, axis) for total in (1, 100)):
            return Values.DISTRIBUTION, axis
        if outputs.max() <= 1e-4 and _sums_to(1, np.exp(outputs), axis):
            return Values.UNBOUNDED, axis
    if shape and shape[-1] > 1 and np.allclose(np.square(outputs).sum(axis=-1), 1, atol=5e-3):
        return Values.FEATURES, None
    if outputs.min() >= 0 and outputs.max() <= 1 + 1e-6:
        return Values.PROBABILITIES, None
    return Values.FEATURES if nonlinearities & _FEATURE_ENDINGS else Values.UNBOUNDED, None


def _sums_to(total: float, outputs: Array, axis: int) -> bool:
    return bool(np.allclose(outputs.sum(axis=axis), total, rtol=_SUM_TOLERANCE))


def _probe(model: Model, name: str) -> Array | None:
    """The output for a few made-up inputs, without the rows that overflowed. None if the model refuses them."""
    try:
        session = Session(extract(model, [name]), optimize=False)
        outputs = np.concatenate([session.run(_probe_feeds(model, scale))[name] for scale in _PROBE_SCALES])
    except (LrxError, ValueError):
        return None
    outputs = outputs.astype(np.float64)
    usable = ~(np.isnan(outputs) | np.isposinf(outputs)).reshape(len(outputs), -1).any(axis=1)
    return outputs[usable] if usable.any() else None


def _probe_feeds(model: Model, scale: float) -> Feeds:
    rng = np.random.default_rng(round(abs(scale)))

    def varied(values: Array) -> Array:
        if values.dtype == np.uint8:
            return rng.integers(256, size=values.shape, dtype=np.uint8)
        return values if values.dtype.kind in "iub" else values * values.dtype.type(scale)

    return {name: varied(values) for name, values in example_feeds(model, 2).items()}


def _require_fit(task: Task, shape: Shape) -> None:
    if not definition_of(task).fits(shape):
        raise LrxError(
            f"--task {task}: does not fit a model that gives {list(shape)} for each input. See docs/checking.md."
        )
