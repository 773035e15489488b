"""Letting a model take uint8 images [N, H, W, C] of any size, by resizing, cropping and scaling them in the graph.

The sizes and offsets follow `lrx.data.preprocessing.resizing` exactly. The pixels stay uint8 until they are scaled,
because Pillow too rounds them after each axis that it resizes.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.tensors import Array
from lrx.graph.batch_axes import dims_of
from lrx.graph.editor import GraphEditor
from lrx.graph.model import OWN_PREFIX, Model
from lrx.passes.guard import stop_unless_zero

OPSET = 18  # the first in which Resize antialiases
INTERPOLATIONS = ("bilinear", "bicubic", "nearest")
_MODES = {"bilinear": "linear", "bicubic": "cubic"}
_PILLOW: dict[str, Any] = {"antialias": 1, "cubic_coeff_a": -0.5, "exclude_outside": 1}

Size = tuple[int, int]  # height, width


@dataclass(frozen=True)
class Framing:
    """A resize, then a centre crop to `crop` if there is one."""

    area: Size
    stretch: bool  # to exactly `area`; otherwise images keep their proportions, and just cover it
    interpolation: str
    crop: Size | None
    rounds_down: bool  # half an odd margin; otherwise it goes to the even number
    spares_exact_size: bool  # whether an image that already has the size of `crop` is left as it is
    most_pixels: int  # of the resized image
    bounded: bool = False  # whether `area` is instead the short side and the long side that images just stay within


@dataclass(frozen=True)
class PixelScaling:
    """The model takes pixels × factors − offsets, with the channels reversed first if `reverses_channels`."""

    channels: int
    channels_last: bool
    reverses_channels: bool
    factors: Array | None  # [channels] or [1]; None for a model that takes whole numbers
    offsets: Array | None


def with_image_input(model: Model, framing: Framing | None, scaling: PixelScaling) -> Model:
    """`model`, with uint8 [N, H, W, C] in place of its one input. Without `framing`, it is valid in any opset."""
    editor = GraphEditor(model)
    spec = model.inputs[0]
    batch = next(iter(dims_of(model.input_declarations[0])), None) or "batch"
    sides = [editor.unique(name) for name in ("image_height", "image_width")]
    pixels = editor.replace_input(spec.name, np.uint8, [batch, *sides, scaling.channels])
    if framing:
        pixels = _framed(editor, pixels, framing, scaling.channels)
    editor.replace(editor.tensor(spec.name), scaled_pixels(editor, pixels, scaling, spec.dtype))
    return editor.finish()


def scaled_pixels(editor: GraphEditor, pixels: gs.Tensor, scaling: PixelScaling, dtype: np.dtype[Any]) -> gs.Variable:
    """Add the nodes that turn uint8 [N, H, W, C] into the model's layout, scaling and type. Any opset has them."""
    if not scaling.channels_last:
        pixels = editor.op("Transpose", pixels, perm=[0, 3, 1, 2])
    if scaling.reverses_channels:
        order = list(reversed(range(scaling.channels)))
        pixels = editor.op("Gather", pixels, order, axis=3 if scaling.channels_last else 1)
    if scaling.factors is None or scaling.offsets is None:
        return editor.cast(pixels, dtype)
    wide = np.promote_types(dtype, np.float32)
    shape = (-1,) if scaling.channels_last else (-1, 1, 1)
    values = editor.op("Mul", editor.cast(pixels, wide), scaling.factors.astype(wide).reshape(shape))
    values = editor.op("Sub", values, scaling.offsets.astype(wide).reshape(shape))
    return values if wide == dtype else editor.cast(values, dtype)


def _framed(editor: GraphEditor, pixels: gs.Tensor, framing: Framing, channels: int) -> gs.Variable:
    shape = editor.op("Shape", pixels)
    sides = editor.op("Slice", shape, [1], [3])
    new_sides = _new_sides(editor, sides, framing)
    if framing.interpolation == "nearest":
        resized = _nearest(editor, pixels, sides, new_sides)
    else:
        new_shape = editor.op("Concat", editor.op("Slice", shape, [0], [1]), new_sides, [channels], axis=0)
        unused = editor.tensor("")
        resized = editor.op("Resize", pixels, unused, unused, new_shape, mode=_MODES[framing.interpolation], **_PILLOW)
    if framing.crop is None:
        return resized
    crop = list(framing.crop)
    halves = editor.op("Mul", editor.cast(editor.op("Sub", new_sides, crop), np.float64), np.array(0.5))
    starts = editor.cast(halves if framing.rounds_down else editor.op("Round", halves), np.int64)
    cropped = editor.op("Slice", resized, starts, editor.op("Add", starts, crop), [1, 2])
    return editor.op("Reshape", cropped, [0, *crop, channels])  # so that runtimes know the sizes from here on


def _new_sides(editor: GraphEditor, sides: gs.Tensor, framing: Framing) -> gs.Tensor:
    """int64 [2]: the height and width to resize to."""
    area = np.array(framing.area, np.int64)
    if framing.stretch:
        return editor.constant(f"{OWN_PREFIX}stretch", area)
    if framing.bounded:
        return _sides_within(editor, sides, *framing.area)
    if area[0] == area[1]:
        new_sides = editor.op("Div", editor.op("Mul", sides, area), editor.op("ReduceMin", sides))
    else:
        exact = editor.cast(sides, np.float64)
        ratio = editor.op("ReduceMin", editor.op("Div", exact, area.astype(np.float64)))
        new_sides = editor.cast(editor.op("Round", editor.op("Div", exact, ratio)), np.int64)
    if framing.crop and framing.spares_exact_size:
        distance = editor.op("ReduceSum", editor.op("Abs", editor.op("Sub", sides, list(framing.crop))))
        new_sides = editor.op("Where", editor.op("Equal", distance, [0]), sides, new_sides)
    pixels = editor.op("ReduceProd", new_sides, keepdims=0)  # a thin strip would be resized to gigabytes
    too_many = editor.op("Greater", pixels, np.array(framing.most_pixels, np.int64))
    return stop_unless_zero(editor, editor.cast(too_many, np.int64), new_sides, "image_is_too_long")


def _sides_within(editor: GraphEditor, sides: gs.Tensor, short: float, long: float) -> gs.Variable:
    exact = editor.cast(sides, np.float64)
    least, most = (editor.op(reduction, exact) for reduction in ("ReduceMin", "ReduceMax"))
    short_side = editor.op("Div", editor.op("Mul", least, np.array(long, np.float64)), most)
    short_side = editor.op("Min", short_side, np.array(short, np.float64))
    long_side = editor.op("Div", editor.op("Mul", short_side, most), least)
    rounded = editor.op("Max", editor.op("Round", short_side), np.array(1.0))
    new_sides = editor.op("Where", editor.op("Equal", exact, least), rounded, long_side)
    return editor.cast(editor.op("Where", editor.op("Equal", rounded, least), exact, new_sides), np.int64)


def _nearest(editor: GraphEditor, pixels: gs.Tensor, sides: gs.Tensor, new_sides: gs.Tensor) -> gs.Variable:
    """Pillow adds up its steps in float64, and their rounding errors decide between two equally near pixels."""
    for side in (0, 1):
        old, new = (editor.op("Gather", each, [side]) for each in (sides, new_sides))
        step = editor.op("Div", editor.cast(old, np.float64), editor.cast(new, np.float64))
        first = editor.op("Mul", step, np.array(0.5))
        steps = editor.op("Concat", first, editor.op("Expand", step, editor.op("Sub", new, [1])), axis=0)
        places = editor.cast(editor.op("CumSum", steps, np.array(0, np.int64)), np.int64)
        pixels = editor.op("Gather", pixels, places, axis=side + 1)
    return pixels
