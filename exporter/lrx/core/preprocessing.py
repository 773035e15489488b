"""The record of how raw data becomes a model's input. Export stores it; commands may override it."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from lrx.core.errors import LrxError
from lrx.core.features import Categories

METADATA_KEY = "lrx.preprocessing"
TOKENIZER_KEY = "lrx.tokenizer"
NORMALIZATIONS = ("imagenet", "unit", "none")
IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
INTERPOLATIONS = ("bilinear", "bicubic", "nearest", "lanczos")
VERSION = 2  # the newest that this code reads
BOX_SCORES = ("softmax", "sigmoid")
DETECTOR_BOUNDS = (800, 1333)  # those of DETR and of torchvision's R-CNNs
_SINCE_VERSION_2 = (
    *("stretch", "cover", "bounds", "crop_rounding", "channel_order"),
    *("first_label", "categories", "box_scores"),
)
_PLAIN: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("mean", "std"), lambda values: tuple(map(float, values))),
    **dict.fromkeys(("stretch", "cover", "bounds"), lambda values: tuple(map(int, values))),
    **dict.fromkeys(("columns", "classes"), tuple),
    **dict.fromkeys(("target_mean", "target_std"), float),
    "categories": lambda columns: {column: tuple(map(str, values)) for column, values in columns.items()},
}


@dataclass(frozen=True)
class Preprocessing:
    """Every field is None until somebody names it: nothing here is ever guessed.

    Images are resized by one of `resize`, `stretch`, `cover` and `bounds`, cropped to the model's size at their centre,
    and put in `channel_order`. They are divided by 255 unless `normalize` is "none"; then `mean` and `std` apply, per
    channel.
    Tables are never divided, and `mean` and `std` apply per column.
    """

    normalize: str | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    resize: int | None = None  # the short side before the centre crop
    interpolation: str | None = None
    columns: tuple[str, ...] | None = None  # a table's features, in the model's order
    target: str | None = None  # a table's label column
    target_mean: float | None = None  # a regression model predicts (target − target_mean) / target_std
    target_std: float | None = None
    classes: tuple[str, ...] | None = None  # one name for each output
    stretch: tuple[int, int] | None = None  # (height, width) before the crop, whatever the image's proportions
    cover: tuple[int, int] | None = None  # (height, width) that the image just covers, keeping its proportions
    crop_rounding: str | None = None  # of half an odd margin: "down" as transformers does, or else to the even number
    channel_order: str | None = None  # "bgr", or else the image's own
    first_label: int | None = None  # 1 if the list of `classes` was numbered from 1, as labels in files then are
    tokenizer: str | None = None  # the JSON of the `tokenizers` library, which is stored apart, under TOKENIZER_KEY
    categories: Categories | None = None  # of a table's categorical columns; see `lrx.core.features`
    bounds: tuple[int, int] | None = None  # (short side, long side): the image is scaled until one of its own is there
    box_scores: str | None = None  # how a detector's logits become scores; a softmax's last class is "no object"

    def __post_init__(self) -> None:
        if self.normalize not in (None, *NORMALIZATIONS):
            raise LrxError(f"--normalize {self.normalize}: expected one of {', '.join(NORMALIZATIONS)}.")
        if self.interpolation not in (None, *INTERPOLATIONS):
            raise LrxError(f"--interpolation {self.interpolation}: expected one of {', '.join(INTERPOLATIONS)}.")
        if (self.mean is None) != (self.std is None):
            raise LrxError("--mean and --std must be given together. Add the missing one.")
        if (self.target_mean is None) != (self.target_std is None):
            raise LrxError("--target-mean and --target-std must be given together. Add the missing one.")
        if self.mean is not None and self.normalize == "imagenet":
            raise LrxError("--normalize imagenet has its own mean and std. Give it or --mean and --std, not both.")
        if not all(math.isfinite(mean) for mean in (*(self.mean or ()), self.target_mean or 0)):
            raise LrxError("--mean and --target-mean take finite numbers.")
        spreads = (*(self.std or ()), 1 if self.target_std is None else self.target_std)
        if not all(0 < std < math.inf for std in spreads):
            raise LrxError("--std and --target-std take numbers above 0.")
        if self.resize is not None and self.resize < 1:
            raise LrxError(f"--resize {self.resize}: expected a size in pixels, 1 or more.")
        for column, values in (self.categories or {}).items():
            if not values or not all(values) or len(set(values)) < len(values):
                raise LrxError(f"--categories {column}: expected its categories, each once, as in {column}=low,high.")
        if self.box_scores not in (None, *BOX_SCORES):
            raise ValueError(f"unknown box_scores {self.box_scores!r}")
        self._require_valid_geometry()

    def _require_valid_geometry(self) -> None:
        if sum(rule is not None for rule in (self.resize, self.stretch, self.cover, self.bounds)) > 1:
            raise ValueError("resize, stretch, cover and bounds exclude each other")
        for size in (self.stretch, self.cover, self.bounds):
            if size is not None and (len(size) != 2 or min(size) < 1):
                raise ValueError(f"expected two sizes in pixels, not {size}")
        if self.crop_rounding not in (None, "down"):
            raise ValueError(f"unknown crop_rounding {self.crop_rounding!r}")
        if self.channel_order not in (None, "bgr"):
            raise ValueError(f"unknown channel_order {self.channel_order!r}")

    @classmethod
    def of(cls, **fields: Any) -> Self:
        """From any kind of sequence and number, such as a NumPy array or a tensor."""
        plain = {key: _PLAIN[key](value) for key, value in fields.items() if key in _PLAIN and value is not None}
        return cls(**(fields | plain))

    @property
    def named(self) -> bool:
        """Whether the scaling of raw values is known."""
        return self.normalize is not None or self.mean is not None

    @property
    def is_for_pixels(self) -> bool:
        """Whether the scaling is one that only pixels have."""
        return self.normalize == "unit" or self.in_numbers().mean == IMAGENET_MEAN

    @property
    def resizes(self) -> bool:
        """Whether a way to resize images is named. It then applies to images of the model's own size too."""
        return (self.resize or self.stretch or self.cover or self.bounds) is not None

    @property
    def version(self) -> int:
        """The oldest version of the stored format that can hold this record."""
        return 2 if any(getattr(self, name) is not None for name in _SINCE_VERSION_2) else 1

    def in_numbers(self) -> Self:
        """The same record, with ImageNet's mean and standard deviation in place of their name."""
        if self.normalize != "imagenet":
            return self
        return replace(self, normalize=None, mean=IMAGENET_MEAN, std=IMAGENET_STD)

    def input_steps(self) -> Self:
        """What the record says of the inputs, in a form that can be compared."""
        of_outputs = ("classes", "first_label", "target", "target_mean", "target_std", "box_scores")
        return replace(self.in_numbers(), **dict.fromkeys(of_outputs))

    def overridden_by(self, other: Self) -> Self:
        """This record with what `other` names. The scaling and the resizing are each replaced whole, never mixed."""
        changes = {key: value for key, value in asdict(other).items() if value is not None}
        if other.named:
            changes |= {"normalize": other.normalize, "mean": other.mean, "std": other.std}
        if other.classes is not None:
            changes["first_label"] = other.first_label
        if other.resizes:
            changes |= {"resize": other.resize, "stretch": other.stretch, "cover": other.cover, "bounds": other.bounds}
        return replace(self, **changes)

    def without_crop(self, size: tuple[int, int] | None) -> Self:
        """This record for a detector, which must see the whole image. `size` is its (height, width), if fixed."""
        if size is not None:
            return replace(self, resize=None, cover=None, bounds=None, stretch=size)
        if self.resize is None:
            return self
        short, long = DETECTOR_BOUNDS
        return replace(self, resize=None, bounds=(self.resize, self.resize * long // short))

    def for_image_size(self, size: Sequence[int], published: Sequence[int]) -> Self:
        """This record, made for the `published` (height, width), changed to crop the same fraction at `size`."""

        def scaled(sides: tuple[int, int]) -> tuple[int, int]:
            return sides[0] * size[0] // published[0], sides[1] * size[1] // published[1]

        return replace(
            self,
            resize=self.resize and self.resize * min(size) // min(published),
            stretch=self.stretch and scaled(self.stretch),
            cover=self.cover and scaled(self.cover),
        )

    def to_json(self) -> str:
        """Version 1 is written without its number, which is how readers of that version expect it."""
        header = {"version": self.version} if self.version > 1 else {}
        fields = asdict(replace(self.in_numbers(), tokenizer=None))
        return json.dumps(header | {key: value for key, value in fields.items() if value is not None})

    @classmethod
    def from_json(cls, text: str) -> Self:
        try:
            fields = json.loads(text)
            version = fields.pop("version", 1)
            if version > VERSION:
                raise LrxError(
                    f"The model's {METADATA_KEY} entry has version {version}, but this lrx reads up to version "
                    f"{VERSION}. Upgrade lrx."
                )
            return cls.of(**fields)
        except (ValueError, TypeError, AttributeError) as error:
            raise LrxError(f"The model's {METADATA_KEY} entry is damaged ({error}). Export it again.") from error
