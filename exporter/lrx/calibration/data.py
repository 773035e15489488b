"""Calibration data: a seeded sample of the user's, with a part held out to judge the result on."""

import hashlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from lrx.calibration.text_batches import unpadded_batches
from lrx.core.errors import LrxError
from lrx.core.tensors import Feeds
from lrx.data.batch import Batch, regrouped, regrouped_by_length
from lrx.data.dataset import Dataset
from lrx.evaluate.shapes import input_bytes, one_input_bytes
from lrx.graph.model import Model
from lrx.runtime.context import Context

_MOST_INPUTS = 16_384
_MOST_BYTES = 2**29  # about 900 ImageNet images
_QUICK_BYTES = 2**22
_FEWEST_INPUTS = 20
_HELD_OUT_SHARE = 0.1
_SEARCH_SHARE = 0.4
_FEWEST_HELD_OUT = 10
_MOST_HELD_OUT = 512


@dataclass(frozen=True, eq=False)
class Calibration:
    batches: list[Feeds]  # to fit on
    validation: int  # how many of the first batches are kept apart, to tell how far a fit can be trusted
    held_out: list[Batch]  # only to report on
    inputs: int  # in `batches`, mirror images aside
    digests: frozenset[bytes]  # of the inputs in `batches`
    padded: list[Feeds] = field(default_factory=list)  # some of the same texts with padding, which may overflow float16

    def up_to(self, size: int, share: float = 1.0) -> list[Feeds]:
        """The first batches: as many as hold `size` bytes and are at most `share` of all, but at least one."""
        count = min(size // input_bytes(self.batches[0]), int(share * len(self.batches)))
        return self.batches[: max(count, 1)]


def draw_calibration(data: Dataset, model: Model, context: Context, *, for_search: bool = False) -> Calibration:
    """Copies of an input count once, so none is both fitted on and held out. Images are also used mirrored.

    `for_search` holds out enough to search on.
    """
    most = int(np.clip(_MOST_BYTES // one_input_bytes(model), 64, _MOST_INPUTS))
    drawn = data.shuffled(most, context.batch_size, context.rng())
    tracked = context.progress.track(regrouped(drawn, 1), "Reading the calibration data", min(data.size or most, most))
    rows = {digest(row): row for row in tracked}
    fewest = max(_FEWEST_INPUTS, _FEWEST_HELD_OUT + (model.fixed_batch or 0))
    if len(rows) < fewest:
        raise LrxError(
            f"{data.title}: has only {len(rows)} distinct inputs. "
            f"Calibration needs at least {fewest}, and a few hundred do well."
        )
    batch_size = model.fixed_batch or min(context.batch_size, len(rows) // 20)
    cut = int(np.clip(round(_HELD_OUT_SHARE * len(rows)), _FEWEST_HELD_OUT, _MOST_HELD_OUT))
    if for_search:
        cut = max(min(round(_SEARCH_SHARE * len(rows)), len(rows) - (model.fixed_batch or 0)), cut)
    held_out = list(rows.values())[:cut]
    fitted = list(rows.values())[cut:]
    batches = [b.inputs for b in regrouped(fitted, batch_size) if len(b) == batch_size or not model.fixed_batch]
    padded = []
    if data.padded and not model.fixed_batch:
        padded = [next(regrouped(fitted, context.batch_size)).inputs]
        batches = unpadded_batches(fitted, context.rng())
    validation = round(_HELD_OUT_SHARE * len(batches))
    if data.images:
        axis = 2 if data.channels_last else 3
        batches += [{name: np.flip(x, axis) for name, x in each.items()} for each in batches[validation:]]
    digests = frozenset(list(rows)[cut:])
    held_batches = list(regrouped_by_length(held_out, batch_size))
    return Calibration(batches, validation, held_batches, len(fitted), digests, padded)


def first_inputs(data: Dataset, model: Model) -> Calibration:
    """A quick calibration on one small batch, for a command that goes on to run all of `data`."""
    size = model.fixed_batch or int(np.clip(_QUICK_BYTES // one_input_bytes(model), 2, _MOST_HELD_OUT))
    batch = next(data.batches(size))
    rows = np.resize(np.arange(len(batch)), model.fixed_batch or len(batch))
    return Calibration([{name: x[rows] for name, x in batch.inputs.items()}], 0, [], len(batch), frozenset())


def digest(row: Batch) -> bytes:
    """Identifies one input by its values."""
    found = hashlib.sha256()
    for values in row.inputs.values():
        found.update(values.tobytes())
    return found.digest()[:12]


def rows_not_in(digests: Collection[bytes], batches: Iterable[Batch], *, distinct: bool = False) -> Iterator[Batch]:
    """One row at a time, without the copies of those inputs. If `distinct`, a repeated row comes only once."""
    seen: set[bytes] = set()
    for row in regrouped(batches, 1):
        key = digest(row)
        if key not in digests and key not in seen:
            yield row
        if distinct:
            seen.add(key)
