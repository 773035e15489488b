"""What every reader is given: the model's inputs, its preprocessing and the user's options."""

from collections.abc import Iterable
from dataclasses import dataclass

from numpy.typing import ArrayLike

from lrx.core.errors import LrxError
from lrx.core.preprocessing import Preprocessing
from lrx.core.raw_input import RawInput
from lrx.core.tensors import Array
from lrx.data.labels.encoder import LabelEncoder
from lrx.data.names import listed
from lrx.data.options import DataOptions
from lrx.data.preprocessing.input_adapter import InputAdapter
from lrx.data.readers.limiting import kept_rows


@dataclass(frozen=True)
class ReadContext:
    title: str
    adapters: dict[str, InputAdapter]  # by input name, in the model's order
    preprocessing: Preprocessing
    encoder: LabelEncoder | None  # None when the caller uses no labels
    options: DataOptions
    raw: RawInput | None = None  # the preprocessing that the model's graph holds

    @property
    def limit(self) -> int | None:
        return self.options.limit

    def only_input(self) -> InputAdapter:
        if len(self.adapters) != 1:
            raise LrxError(
                f"{self.title}: holds data for one input, but the model has {len(self.adapters)} "
                f"({listed(self.adapters)}). Give an .npz or a dict with an array under each of those names."
            )
        return next(iter(self.adapters.values()))

    def limited(self, size: int) -> int:
        if size == 0:
            raise LrxError(f"{self.title}: holds no inputs. Give data with at least one row.")
        return min(size, self.limit or size)

    def kept(self, size: int, groupings: Iterable[ArrayLike] = ()) -> Array:
        """The rows that --limit keeps. So that every job gets the same ones, `groupings` never depend on the task."""
        return kept_rows(size, self.limited(size), groupings)
