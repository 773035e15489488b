"""The points of top-1 that a classifier is expected to lose, with far less noise than counting on labels gives.

Where the new model changes an answer, the expected loss is the source's probability for its own answer less that for
the new one. That needs no labels, but changed answers are rare, so their sum is still noisy. So the change in each
input's logits is also applied to its neighbours: the inputs whose two best classes are about as close.

A search needs a still quieter measure. Small changes lose points in proportion to their KL divergence, to which every
input contributes, and the source's own logits give the rate between the two.

Each position of a tagger counts as an input, and its points are those of its entity tokens.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import log_softmax, softmax

from lrx.core.drop import UNSEEN_CHANGES, Drop
from lrx.core.tasks import Task
from lrx.core.tensors import Array
from lrx.data.batch import Batch
from lrx.evaluate.eval_model import EvalModel, require_finite
from lrx.runtime.context import Context
from lrx.runtime.session import Session
from lrx.tasks.tokens import entity_classes

_CLASSES = 10  # of each input, the likeliest
_NEIGHBOURS = 0.1  # of the inputs, on each side
_MOST_NEIGHBOURS = 50
# A model that is less sure than it should be must not lose for free, so its logits are scaled up to this confidence.
_LEAST_CONFIDENCE = 0.7
_SHARPENINGS = np.geomspace(1, 2**20, 201)
_LEAST_LOSS = 0.05  # of any changed answer
_TYPICAL_LOSS = 0.125
_Z = 1.96
_NOISY_INPUTS = 10_000  # on which the rate is simulated
_RATES = (0.2, 0.5)  # the loss for each nat of KL; the most is that of two classes, and the least that of very many
_UNIT = "expected points of top-1"

Estimate = Callable[[Array, Array, Array], Drop]


@dataclass(frozen=True, eq=False)
class TopClasses:
    """The source model's likeliest classes for each input, the best first."""

    classes: Array  # [inputs, classes]
    logits: Array
    weight: float = 1.0  # the points that an error at one input in a hundred costs


def top_classes(source: EvalModel, batches: Iterable[Batch], context: Context) -> TopClasses:
    classes = []
    values = []
    for logits in _logits(source, batches, context):
        classes.append(np.argsort(-logits, axis=1, kind="stable")[:, :_CLASSES].copy())
        values.append(np.take_along_axis(logits, classes[-1], axis=1))
    return TopClasses(np.concatenate(classes), np.concatenate(values).astype(np.float64))


def top_tags(source: EvalModel, batches: Iterable[Batch], context: Context) -> TopClasses | None:
    """For each position. None unless one class holds most of them, and the others are entities."""
    top = top_classes(source, batches, context)
    counts = np.bincount(top.classes[:, 0], minlength=source.count)
    entities = counts[entity_classes(counts)].sum()
    return replace(top, weight=float(counts.sum() / entities)) if entities else None


def measure_expected_drop(
    model: EvalModel, top: TopClasses, batches: Iterable[Batch], context: Context, estimate: Estimate
) -> Drop:
    """`batches` must be those that `top` was found on."""
    moved = np.empty_like(top.logits)
    strayed = np.empty(len(moved), bool)
    first = 0
    for logits in _logits(model, batches, context):
        rows = slice(first, first + len(logits))
        moved[rows] = np.take_along_axis(logits, top.classes[rows], axis=1)
        strayed[rows] = logits.max(axis=1) > moved[rows].max(axis=1)
        first = rows.stop
    drop = estimate(top.logits, moved - top.logits, strayed)
    return Drop(top.weight * drop.value, top.weight * drop.low, top.weight * drop.high, drop.unit)


def expected_drop(logits: Array, changes: Array, strayed: Array) -> Drop:
    """From the source's best `logits`, their `changes`, and where the new answer has `strayed` from those classes."""
    order = np.argsort(logits[:, 0] - logits[:, 1])
    logits, changes, strayed = (each[order] for each in (logits, changes, strayed))
    probs = softmax(_sharpening(logits) * logits, axis=1)
    losses = np.maximum(probs[:, :1] - probs, _LEAST_LOSS)
    losses[:, 0] = 0
    count = len(logits)
    reach = min(int(_NEIGHBOURS * count), _MOST_NEIGHBOURS)
    inputs = np.arange(count)
    mirrored = np.pad(inputs, reach, mode="symmetric")
    suffered = np.zeros(count)  # by each input, under its neighbours' changes
    caused = np.zeros(count)  # by each input's change, in its neighbours
    for offset in range(2 * reach + 1):
        neighbours = mirrored[offset : offset + count]
        answers = (logits + changes[neighbours]).argmax(axis=1)
        lost = np.where(strayed[neighbours], probs[:, 0], losses[inputs, answers]) / (2 * reach + 1)
        suffered += lost
        caused += np.bincount(neighbours, lost, count)
    return _with_interval(suffered.mean(), np.maximum(suffered, caused).std(), count)


def drop_from_divergence(logits: Array, changes: Array, strayed: Array) -> Drop:
    """Like `expected_drop`, with about half its noise. It takes the changes to be like random ones."""
    factor = _sharpening(logits)
    logits = factor * logits
    rng = np.random.default_rng(0)
    drawn = logits[rng.integers(len(logits), size=_NOISY_INPUTS)]
    noisy = drawn + rng.standard_normal(drawn.shape)
    probs = softmax(drawn, axis=1)
    lost = probs[:, 0] - probs[np.arange(len(drawn)), noisy.argmax(axis=1)]
    rate = np.clip(lost.mean() / (_divergences(drawn, noisy).mean() + 1e-30), *_RATES)
    losses = np.where(strayed, 1, np.clip(rate * _divergences(logits, logits + factor * changes), 0, 1))
    return _with_interval(losses.mean(), losses.std(), len(losses))


def _with_interval(mean: float, deviation: float, count: int) -> Drop:
    value = 100 * float(mean)
    margin = 100 * _Z * float(deviation / np.sqrt(count))
    unseen = 100 * UNSEEN_CHANGES * _TYPICAL_LOSS / count
    return Drop(value, max(value - margin, 0.0), max(value + margin, unseen), _UNIT)


def _divergences(logits: Array, moved: Array) -> Array:
    exact = log_softmax(logits, axis=1)
    return np.asarray(np.sum(np.exp(exact) * (exact - log_softmax(moved, axis=1)), axis=1))


def _sharpening(logits: Array) -> float:
    enough = (each for each in _SHARPENINGS if softmax(each * logits, axis=1)[:, 0].mean() >= _LEAST_CONFIDENCE)
    return float(next(enough, _SHARPENINGS[-1]))


def _logits(model: EvalModel, batches: Iterable[Batch], context: Context) -> Iterable[Array]:
    session = Session(model.head_only(), context.device)
    for batch in batches:
        (logits,) = session.run_rows(batch.inputs).values()
        logits = require_finite(model.without_padding(model.head, logits, batch.inputs), batch.names)
        yield logits[logits.any(axis=2)] if model.task is Task.TOKENS else logits
