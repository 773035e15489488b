"""--raw-input, for `rewrite` and `bundle`: turning a model's preprocessing into steps of its graph."""

import math
from dataclasses import dataclass, replace

import numpy as np

from lrx.api.canonical_form import in_opset_from
from lrx.api.loading import LoadedModel
from lrx.core import preprocessing, raw_input
from lrx.core.detectors import LISTED_OUTPUTS
from lrx.core.errors import LrxError
from lrx.core.features import features_named
from lrx.core.progress import note
from lrx.core.raw_input import RawInput
from lrx.core.tasks import TASK_KEY, Task
from lrx.core.tensors import SHAPES_KEY
from lrx.data.preprocessing import resizing
from lrx.data.preprocessing.images import MAX_PIXELS
from lrx.data.preprocessing.input_adapter import InputAdapter
from lrx.data.preprocessing.scaling import column_scaling, pixel_scaling
from lrx.evaluate.detectors import detector_outputs
from lrx.evaluate.outputs import judged_output
from lrx.evaluate.shapes import example_feeds
from lrx.graph.batch_first import moved_inputs
from lrx.graph.model import Model
from lrx.passes import image_input
from lrx.passes.image_input import Framing, PixelScaling, with_image_input
from lrx.passes.table_input import ColumnScaling, in_target_units, with_table_input

_LARGEST_MEAN = 1e5  # in standard deviations; float32 then rounds a cell by up to 0.6% of one


@dataclass(frozen=True)
class RawInputSteps:
    loaded: LoadedModel
    scaling: PixelScaling | ColumnScaling
    framing: Framing | None = None

    def added_to(self, model: Model) -> Model:
        """`model`, which takes the inputs of the loaded one, with these steps in front and in its metadata."""
        if isinstance(self.scaling, ColumnScaling):
            model = with_table_input(model, self.scaling)
        else:
            model = with_image_input(self.in_usable_opset(model), self.framing, self.scaling)
        built_in = RawInput(self.loaded.preprocessing, self.framing.crop if self.framing else None)
        return model.with_metadata(
            {
                raw_input.METADATA_KEY: built_in.to_json(),
                preprocessing.METADATA_KEY: built_in.remaining().to_json(),
                SHAPES_KEY: None,  # readers resize images to these
                TASK_KEY: self.loaded.options.task or model.metadata.get(TASK_KEY),
            }
        )

    def in_usable_opset(self, model: Model) -> Model:
        return in_opset_from(image_input.OPSET, model, self.loaded.path) if self.framing else model

    def with_target_units(self, model: Model) -> Model:
        """`model`, with the scaling of a regression's target undone. A bundle does that already."""
        record = self.loaded.preprocessing
        if record.target_mean is None or record.target_std is None:
            return model
        if self.loaded.eval_model().require_task() is not Task.REGRESSION:
            return model
        return in_target_units(model, judged_output(model).name, record.target_mean, record.target_std)


def raw_input_steps(loaded: LoadedModel) -> RawInputSteps:
    """The steps that do to raw input what lrx's readers do. Whatever a graph cannot match is refused here."""
    title = f"--raw-input: {loaded.path}"
    model = loaded.model
    if len(model.inputs) > 1 or moved_inputs(model):
        inputs = ", ".join(map(str, model.inputs))
        raise LrxError(f"{title} takes {inputs}. Expected one batch of images or of table rows. Leave the option out.")
    spec = model.inputs[0]
    record = loaded.preprocessing
    adapter = InputAdapter(spec, record, title, loaded.image_sizes.get(spec.name))
    if spec.dtype.kind == "f" and not record.named:
        raise LrxError(
            f"{title} does not say how its inputs were scaled in training. Add --normalize, or --mean and --std. "
            "For a table, export it with --standardize."
        )
    if record.resizes and detector_outputs(model) == LISTED_OUTPUTS:
        raise LrxError(
            f"{title} gives boxes in the pixels of its input, so a resize in the graph would misplace them. "
            "Export it with free sizes, and without --resize."
        )
    if adapter.is_picture and not record.columns:
        return RawInputSteps(loaded, pixel_scaling_of(adapter), _framing(adapter))
    return RawInputSteps(loaded, _column_scaling(adapter, example_feeds(model)[spec.name].shape[1:]))


def pixel_scaling_of(adapter: InputAdapter) -> PixelScaling:
    channels = adapter.image_channels()
    record = adapter.preprocessing
    factors, offsets = pixel_scaling(record, channels) if adapter.spec.dtype.kind == "f" else (None, None)
    return PixelScaling(channels, adapter.channels_last, record.channel_order == "bgr", factors, offsets)


def _framing(adapter: InputAdapter) -> Framing | None:
    size = adapter.size
    record = adapter.preprocessing
    if size is None and not record.resizes:
        return None
    rule = resizing.rule_for(size, record)
    area = rule.stretch or rule.bounds or resizing.area_to_cover(size, rule)
    interpolation = resizing.interpolation(rule)
    if interpolation not in image_input.INTERPOLATIONS:
        raise LrxError(
            f"{adapter.title} resizes with the {interpolation} filter, which ONNX does not have. "
            "Add --interpolation bicubic, the closest, and measure the difference with `lrx check --against`."
        )
    if size and (area[0] < size[0] or area[1] < size[1]):
        raise LrxError(
            f"{adapter.title} resizes images to {area[0]}×{area[1]} pixels, less than its own {size[0]}×{size[1]}. "
            f"Add --resize {min(size)} or more."
        )
    subject = "images" if record.resizes else "images of another size than the model's"
    note(f"In the graph, {subject} are {resizing.description(size, rule)}.")
    return Framing(
        area=area,
        stretch=rule.stretch is not None,
        bounded=rule.bounds is not None,
        interpolation=interpolation,
        crop=size,
        rounds_down=rule.crop_rounding == "down",
        spares_exact_size=not record.resizes,
        most_pixels=MAX_PIXELS,
    )


def _column_scaling(adapter: InputAdapter, row_shape: tuple[int, ...]) -> ColumnScaling:
    record = adapter.preprocessing
    width = math.prod(row_shape)
    # One mean for a flat input may be that of pixels, which are divided by 255 first.
    not_pixels = record.target or record.normalize == "none" or len(record.mean or ()) > 1
    of_a_table = record.columns or (len(row_shape) == 1 and not_pixels)
    if not of_a_table or record.is_for_pixels or width != max(row_shape, default=1):
        raise LrxError(
            f"{adapter.title} takes {adapter.spec}, and is not known to read images or a table. "
            "If it reads a table, export it with --standardize or --columns."
        )
    if adapter.spec.dtype.kind != "f":
        record = replace(record, normalize="none", mean=None, std=None)
    means, stds = (np.broadcast_to(values, width) for values in column_scaling(record, width, adapter.title))
    for column in np.flatnonzero(np.abs(means) > _LARGEST_MEAN * stds)[:1]:
        raise LrxError(
            f"{adapter.title} has the column {record.columns[column] if record.columns else column + 1}, whose mean "
            f"of {means[column]:.6g} is so far above its spread of {stds[column]:.3g} that float32 input would round "
            "its values together. Subtract a round number from it in your tables, and export the model again."
        )
    if not (record.columns and record.categories):
        return ColumnScaling(means, stds, row_shape)
    features = features_named(record.columns, record.categories)
    counts = tuple(len(record.categories.get(column, ())) for column in features.columns)
    return ColumnScaling(means, stds, row_shape, features, counts)
