"""The options that say how data is read. To add one, declare it here and in the CLI, and use it in its reader."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from lrx.core.errors import LrxError
from lrx.core.files import PathLike
from lrx.core.preprocessing import Preprocessing
from lrx.data.labels.class_lists import with_classes


@dataclass(frozen=True)
class DataOptions:
    """What the user asked for. An option that is None takes the value that export stored in the model."""

    task: str | None = None
    limit: int | None = None  # how many inputs to keep
    normalize: str | None = None
    mean: Sequence[float] | None = None
    std: Sequence[float] | None = None
    resize: int | None = None
    interpolation: str | None = None
    classes: PathLike | None = None  # the file that lists the class names
    target: str | None = None  # a table's label column
    text: str | None = None  # a table's column of texts
    ignore_label: int | None = None  # marks the pixels of a mask that do not count

    def __post_init__(self) -> None:
        if self.limit is not None and self.limit < 1:
            raise LrxError(f"--limit {self.limit}: expected 1 or more.")

    def preprocessing(self, stored: Preprocessing) -> Preprocessing:
        """The preprocessing that the model has `stored`, with these options in place of its own."""
        named = Preprocessing.of(
            normalize=self.normalize,
            mean=self.mean,
            std=self.std,
            resize=self.resize,
            interpolation=self.interpolation,
            target=self.target,
        )
        return stored.overridden_by(with_classes(named, self.classes))


class DataKeywords(TypedDict, total=False):
    """The fields of `DataOptions` as the API's `**keywords`, which Python can type only with a TypedDict."""

    task: str | None
    limit: int | None
    normalize: str | None
    mean: Sequence[float] | None
    std: Sequence[float] | None
    resize: int | None
    interpolation: str | None
    classes: PathLike | None
    target: str | None
    text: str | None
    ignore_label: int | None
