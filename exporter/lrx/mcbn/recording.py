"""Recording draws from the graph alone, and centring them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from lrx.core.errors import LrxError
from lrx.data.batch import Batch
from lrx.data.dataset import Dataset
from lrx.evaluate.shapes import measure_shapes
from lrx.graph.layers import Norm
from lrx.graph.model import Model
from lrx.mcbn.bank import Bank
from lrx.mcbn.batch_layout import try_free_batch
from lrx.passes.taps import tap_statistics
from lrx.runtime.context import Context
from lrx.runtime.session import Session

# How far a layer's median channel may lie from its running statistics. Leaving out the training augmentation stays
# well inside both; a wrong normalisation does not.
_MOST_SHIFT = 1.0  # standard deviations
_MOST_RATIO = 3.0  # of the variances
_FEWEST_INPUTS = 32  # to tell how much each channel varies


@dataclass(frozen=True)
class Recorded:
    bank: Bank
    counts: dict[str, int]  # by norm: how many values of each of its channels a batch holds
    inputs: int  # the number of different inputs in all the batches

    def estimate_macs(self, model: Model, batch_size: int) -> float:
        """The cost of one input. A weight is used about as often as a typical norm's channel has positions."""
        return model.weight_count * float(np.median(list(self.counts.values()))) / batch_size


def taking_batches_of(size: int, model: Model, title: object) -> Model:
    """`model`, able to take a whole batch at once, because a batch's statistics cannot be gathered in parts."""
    usable = model if model.fixed_batch == size else try_free_batch(model)
    if usable is None:
        raise LrxError(
            f"{title}: has a batch size of {model.fixed_batch} built into its graph, so it cannot record batches of "
            f"{size}. Export it with a free batch size."
        )
    return usable


def record_bank(model: Model, norms: Sequence[Norm], batches: Iterable[Batch], context: Context) -> Recorded:
    """Record one draw for each batch."""
    session = Session(tap_statistics(model, norms), context.device, announce=True)
    draws = []
    counts: dict[str, int] = {}
    names: set[str] = set()
    for batch in batches:
        counts = counts or _values_per_channel(model, norms, batch)
        draws.append(session.run(batch.inputs))
        names.update(batch.names)
    bank = Bank.from_feeds(norms, {key: np.stack([draw[key] for draw in draws]) for key in draws[0]})
    if not (np.isfinite(bank.mean).all() and np.isfinite(bank.var).all()):
        raise LrxError("The recorded statistics hold NaN or infinity. Check the data and its preprocessing.")
    return Recorded(bank, counts, len(names))


def corrected_bank(recorded: Recorded, data: Dataset, batch_size: int, *, raw: bool) -> Bank:
    """Check that the draws vary as in training. Unless `raw`, correct their spread and centre them."""
    draws = len(recorded.bank)
    inputs = min(data.size or recorded.inputs, draws * batch_size)
    _require_variety(recorded.bank)
    _require_enough(data.title, inputs, batch_size, draws, raw=raw)
    return recorded.bank if raw else _centred(_widened(recorded.bank, inputs, batch_size), recorded.counts)


def _require_variety(bank: Bank) -> None:
    """Draws that are all alike would give a confident zero uncertainty."""
    spread = bank.mean.std(axis=0) / np.sqrt(bank.var.mean(axis=0) + bank.epsilon)
    if len(bank) > 1 and np.mean(spread < 1e-4) > 0.9:
        raise LrxError(
            "All the draws are alike, so sampling would report no uncertainty. Every batch held the same inputs: "
            "record on more data, or with a lower --batch-size."
        )


def _require_enough(title: str, inputs: int, batch_size: int, draws: int, *, raw: bool) -> None:
    """Batches that share most of their inputs vary far less than training's did. `inputs` counts the distinct ones."""
    needed = min(max(2 * batch_size, 0 if raw else _FEWEST_INPUTS), draws * batch_size)
    if inputs < needed:
        raise LrxError(
            f"{title}: its {inputs} inputs are too few for batches of {batch_size} to vary as they did in training. "
            f"Give at least {needed}."
        )


def _widened(bank: Bank, inputs: int, batch_size: int) -> Bank:
    """Give batches that were cut from few inputs the spread of batches from a large set.

    The variance of a batch's statistics falls short by the share of the inputs that the batch holds.
    """
    factor = 1 / math.sqrt(1 - batch_size / inputs)
    mean = bank.mean.mean(axis=0)
    average = bank.var.mean(axis=0)
    relative = np.divide(bank.var, average, out=np.ones_like(bank.var), where=average > 0) ** factor
    return Bank(bank.norms, mean + factor * (bank.mean - mean), average * relative / relative.mean(axis=0))


def _centred(bank: Bank, counts: dict[str, int]) -> Bank:
    """Shift the means and scale the variances so that their averages are the running statistics.

    The network was trained on augmented data, which users rarely have. Centring keeps the draws' spread and removes
    their bias.
    """
    running = Bank.running(bank.norms)
    epsilon = bank.epsilon
    mean = bank.mean.mean(axis=0)
    var = bank.var.mean(axis=0)
    shifts = bank.by_norm(np.abs(mean - running.mean[0]) / np.sqrt(running.var[0] + epsilon))
    ratios = bank.by_norm((var + epsilon) / (running.var[0] + epsilon))
    for norm, shift, ratio in zip(bank.norms, map(np.median, shifts), map(np.median, ratios), strict=True):
        ratio *= counts[norm.name] / (counts[norm.name] - 1)  # the running variance is the unbiased one
        if shift > _MOST_SHIFT or not 1 / _MOST_RATIO < ratio < _MOST_RATIO:
            raise LrxError(
                f"{norm.name}: the data is far from what the model was trained on. Its means lie {shift:.1f} standard "
                f"deviations from the running ones, and its variances are {ratio:.2g} times theirs. Check the data and "
                "its preprocessing (--normalize); after heavy compression, rewrite with --calib."
            )
    relative = np.divide(bank.var, var, out=np.ones_like(bank.var), where=var > 0)
    return Bank(bank.norms, bank.mean - mean + running.mean, relative * running.var)


def _values_per_channel(model: Model, norms: Sequence[Norm], batch: Batch) -> dict[str, int]:
    (shapes,) = measure_shapes(model, (norm.input for norm in norms), batch.inputs)
    counts = {norm.name: math.prod(shapes[norm.input]) // norm.channels for norm in norms}
    for name, count in counts.items():
        if count < 2:
            raise LrxError(f"{name}: sees one value for each channel, which has no variance. Raise --batch-size.")
    return counts
