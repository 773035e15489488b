"""Calibration data: a seeded sample of the user's, with a part held out to judge the result on."""

from dataclasses import dataclass

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.progress import track
from lrx.core.tensors import Feeds
from lrx.data.batch import Batch, regrouped
from lrx.data.dataset import Dataset
from lrx.evaluate.shapes import one_input_bytes
from lrx.graph.model import Model

_MOST_INPUTS = 16_384
_MOST_BYTES = 2**29  # about 900 ImageNet images
_HELD_OUT, _MOST_HELD = 0.1, 512
_FEWEST = 8


@dataclass(frozen=True, eq=False)
class Calibration:
    batches: list[Feeds]  # to fit on
    unseen: int  # how many of the first batches are kept apart, to tell how far a fit can be trusted
    held: list[Batch]  # only to report on
    inputs: int  # in `batches`, mirror images aside


def calibration(data: Dataset, model: Model, batch_size: int, seed: int) -> Calibration:
    """Images are also used mirrored."""
    fixed, rng = model.fixed_batch is not None, np.random.default_rng(seed)
    most = int(np.clip(_MOST_BYTES // one_input_bytes(model), 8 * _FEWEST, _MOST_INPUTS))
    rows = list(regrouped(track(data.shuffled(most, batch_size, rng), "Reading the calibration data"), 1))
    if len(rows) < max(_FEWEST, 2 * (model.fixed_batch or 0)):
        raise LrxError(f"{data.title}: has only {len(rows)} inputs. Calibration needs more; a few hundred do well.")
    batch_size = model.fixed_batch or min(batch_size, max(len(rows) // 20, 1))
    cut = min(max(round(_HELD_OUT * len(rows)), 1), _MOST_HELD)
    batches = [b.inputs for b in regrouped(rows[cut:], batch_size) if len(b) == batch_size or not fixed]
    unseen = round(_HELD_OUT * len(batches))
    if data.images:
        axis = 2 if data.channels_last else 3
        batches += [{name: np.flip(x, axis) for name, x in each.items()} for each in batches[unseen:]]
    return Calibration(batches, unseen, list(regrouped(rows[:cut], batch_size)), len(rows) - cut)
