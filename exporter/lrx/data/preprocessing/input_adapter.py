"""Fitting raw data to one input of a model: layout, size, scaling and dtype."""

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.preprocessing import Preprocessing
from lrx.core.progress import note
from lrx.core.tensors import Array, TensorSpec
from lrx.data.preprocessing.scaling import require_pixel_scaling, scaled_columns, scaled_pixels
from lrx.data.preprocessing.unscaled import refuse_unscaled_columns, refuse_unscaled_pixels
from lrx.data.threads import on_all_cores

if TYPE_CHECKING:
    from lrx.data.preprocessing.images import Planes

_JUDGED_IMAGES = 4


class InputAdapter:
    """Adapts data to one model input. `example` gives sizes for its free axes.

    `alone` says that the model has no other input. Images that come with masks are not `resizable`. Data that is
    out of distribution (`ood`) may hold any floats. With `keep_pixels`, uint8 images stay [N, H, W, C] and unscaled.
    """

    def __init__(
        self,
        spec: TensorSpec,
        preprocessing: Preprocessing,
        title: str,
        example: Sequence[int] | None = None,
        *,
        alone: bool = True,
        resizable: bool = True,
        ood: bool = False,
        keep_pixels: bool = False,
    ) -> None:
        self.spec = spec
        self.preprocessing = preprocessing
        self.title = title
        self._alone = alone
        self._resizable = resizable
        self._integer = spec.dtype.kind in "iub"
        self._scaled = preprocessing.mean is not None or preprocessing.normalize in ("unit", "imagenet")
        self.checks_scaling = self._scaled and alone and not (self._integer or ood)  # until it has seen some rows
        axes = _row_axes(spec, example)
        self.is_picture = len(axes) == 3 and (not self._integer or spec.dtype == np.uint8)
        self.channels_last = self.is_picture and _channels_come_last(axes)
        first = axes[-1:] + axes[:-1] if self.channels_last else axes
        self._channels, height, width = first if self.is_picture else (None, None, None)
        self.size = (height, width) if height and width else None
        known = bool(self._channels and spec.shape and preprocessing.named)
        self.keeps_pixels = keep_pixels and alone and known and not self._integer
        self._said: set[str] = set()
        self._lock = threading.Lock()

    def from_array(self, values: Array, names: Sequence[str]) -> Array:
        """Rows of an array as a new array for the model. Floats keep their values; raw pixels are preprocessed."""
        if values.dtype.kind not in "fiub":
            raise LrxError(f"{self.title}: holds {values.dtype} values, but the model takes {self.spec}. Give numbers.")
        whole = values.dtype.kind in "iu"
        if whole and self.is_picture and (self._alone or values.dtype == np.uint8):
            return self.from_pixels(self._fitted(self._as_pixels(values), names), names)
        named = self.preprocessing
        if self._alone and not self._integer:
            if whole and named.columns is not None and values.ndim == 2:
                return self.from_table(values, names)
            if values.dtype == np.uint8 or (whole and named.is_for_pixels):
                require_pixel_scaling(named, self.title)
                values = scaled_pixels(self._arranged(values), 1, named, self.spec.dtype)
            elif self._scaled:
                self.refuse_unscaled(values)
                self._say(
                    f"{self.title}: {values.dtype} arrays are fed as they are, without the normalisation. "
                    "To have it applied, give uint8 pixels or a table."
                )
        return self._cast(self._arranged(values), names, copy=True)

    def refuse_unscaled(self, values: Array) -> None:
        """Refuse floats that plainly lack the stored scaling. Only the first rows that are given here are judged."""
        if not self.checks_scaling or values.dtype.kind != "f" or not np.isfinite(values).all():
            return
        self.checks_scaling = False
        named = self.preprocessing
        values = self._arranged(values)
        if values.ndim == 2 and named.mean and (named.columns or len(named.mean) > 1):
            refuse_unscaled_columns(values, named, self.title)
        elif values.ndim > 1:
            refuse_unscaled_pixels(values[:_JUDGED_IMAGES], -1 if self.channels_last else 1, named, self.title)

    def from_table(self, cells: Array, names: Sequence[str]) -> Array:
        values = cells if self._integer else scaled_columns(cells, self.preprocessing, self.title)
        return self._cast(self._arranged(values), names, copy=True)

    def from_pixels(self, pixels: Array, names: Sequence[str]) -> Array:
        """[N, H, W, C] pixels of the right size as a new array for the model."""
        ordered = pixels[..., ::-1] if self.preprocessing.channel_order == "bgr" else pixels
        values = self._arranged(ordered if self.channels_last else np.moveaxis(ordered, -1, 1))
        if self.keeps_pixels and pixels.dtype == np.uint8:
            return np.array(pixels, order="C")
        if self._integer:
            return self._cast(values.round(), names, copy=True)
        require_pixel_scaling(self.preprocessing, self.title)
        values = scaled_pixels(values, -1 if self.channels_last else 1, self.preprocessing, self.spec.dtype)
        return values if values.dtype == self.spec.dtype else self._cast(values, names, copy=False)

    def image_channels(self) -> int:
        """The channels to decode, once it is known that this input can take images."""
        if not self.is_picture:
            raise LrxError(f"{self.title}: holds images, but the model takes {self.spec}. Give the data as an .npz.")
        if not self._integer:
            require_pixel_scaling(self.preprocessing, self.title)
        return self._channels or 3

    def pixels_of(self, image: "Planes", name: str) -> Array:
        """An image at the model's size, as [H, W, C] from 0 to 255: uint8, or float32 if it has more than 8 bits."""
        from lrx.data.preprocessing import images, resizing

        if self._needs_resizing(image[0].height, image[0].width):
            rule = self._resize_rule()
            image = [resizing.resized(plane, self.size, rule, f"{self.title}: {name}") for plane in image]
        return images.to_pixels(image)

    def black(self) -> Array:
        """What a black pixel becomes, for each channel."""
        if self._integer:
            return np.zeros(1)
        if not self.preprocessing.named:
            raise LrxError(
                f"{self.title}: --augment crop pads with black, whose value depends on the scaling. "
                "Add --normalize (none pads with zeros), or --mean and --std."
            )
        return scaled_pixels(np.zeros((1, self._channels or 3), np.uint8), 1, self.preprocessing, self.spec.dtype)[0]

    def _needs_resizing(self, height: int, width: int) -> bool:
        return self.size not in (None, (height, width)) or (self._resizable and self.preprocessing.resizes)

    def _resize_rule(self) -> Preprocessing:
        """The preprocessing, with ImageNet's usual resize where it names none."""
        from lrx.data.preprocessing import resizing

        if not self._resizable:
            raise LrxError(
                f"{self.title}: the model takes {self.spec}, and images that come with masks are never resized. "
                "Resize the images and their masks to that size."
            )
        rule = resizing.rule_for(self.size, self.preprocessing)
        self._say(f"Images are {resizing.description(self.size, rule)}. --resize and --interpolation change this.")
        return rule

    def _as_pixels(self, values: Array) -> Array:
        """An array of images in any layout, as [N, H, W, C]."""
        if values.dtype != np.uint8 and self.preprocessing.normalize != "none":
            if values.min() < 0 or values.max() > 255:
                raise LrxError(
                    f"{self.title}: holds {values.dtype} pixels outside 0 to 255. "
                    "Give them as scaled floats, or add --normalize none."
                )
            values = values.astype(np.uint8)
        if values.ndim == 3 and self._channels in (None, 1):
            return values[..., None]
        if values.ndim == 4:
            layouts = [values, np.moveaxis(values, 1, -1)][:: 1 if self.channels_last else -1]
            counts = (self._channels,) if self._channels else (1, 3, 4)
            if fitting := [layout for layout in layouts if layout.shape[3] in counts]:
                return next((layout for layout in fitting if layout.shape[1:3] == self.size), fitting[0])
        raise self._wrong_shape(values)

    def _fitted(self, pixels: Array, names: Sequence[str]) -> Array:
        if not self._needs_resizing(*pixels.shape[1:3]):
            return pixels
        if pixels.dtype != np.uint8:
            raise self._wrong_shape(pixels)
        from lrx.data.preprocessing.images import from_pixels

        rows = range(len(pixels))
        return np.stack(on_all_cores(lambda i: self.pixels_of(from_pixels(pixels[i]), names[i]), rows))

    def _arranged(self, values: Array) -> Array:
        """A view in the model's layout: as it is, with a channel axis of 1 added, or with the channels moved."""
        if self.spec.shape is None:
            return values
        channel_axis = -1 if self.channels_last else 1
        wanted = self.spec.shape[1:]
        views = [values]
        if wanted and wanted[-1 if self.channels_last else 0] == 1:
            views.append(np.expand_dims(values, channel_axis))
        if values.ndim > 2:
            views.append(np.moveaxis(values, -channel_axis, channel_axis))
        if values.shape[1:] == (1,):
            views.append(values[:, 0])
        for view in views:
            if len(wanted) == view.ndim - 1 and all(n in (None, view.shape[i]) for i, n in enumerate(wanted, 1)):
                return view
        raise self._wrong_shape(values)

    def _wrong_shape(self, values: Array) -> LrxError:
        return LrxError(
            f"{self.title}: each input has the shape {list(values.shape[1:])}, but the model takes {self.spec}, "
            "where the first axis counts the inputs. Give data of that shape."
        )

    def _cast(self, values: Array, names: Sequence[str], *, copy: bool) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            cast = values.astype(self.spec.dtype, order="C", copy=copy)
        good = cast == values if self._integer else np.isfinite(cast)
        if not good.all():
            place = np.unravel_index(good.argmin(), good.shape)
            raise LrxError(
                f"{self.title}: row {names[place[0]]} holds {values[place]}, which the model's input {self.spec} "
                "cannot take. Correct or remove that row."
            )
        return cast

    def _say(self, message: str) -> None:
        with self._lock:
            if message not in self._said:
                self._said.add(message)
                note(message)


def _row_axes(spec: TensorSpec, example: Sequence[int] | None) -> tuple[int | None, ...]:
    if spec.shape is None:
        return tuple(example or ())
    axes = spec.shape[1:]
    if example is None or len(example) != len(axes):
        return axes
    return tuple(size or other for size, other in zip(axes, example, strict=True))


def _channels_come_last(axes: tuple[int | None, ...]) -> bool:
    first = axes[0]
    last = axes[-1]
    only_last_is_fixed = first is None and axes[1] is None and last is not None
    return only_last_is_fixed or (first not in (1, 3) and (last in (1, 3) or (last == 4 and first != 4)))
