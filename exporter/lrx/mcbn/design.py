"""`--method fast`: a few made-up draws that stand for the whole bank.

A network's logits are close to linear in its BatchNorm statistics, and a few directions in the bank cause most of
their spread. `influence` finds those directions. P passes at the corners of a simplex measure each input's response
along P − 1 of them, and the logits under every recorded draw follow from those responses by one matrix product.

The bank has more directions than that. Each weaker one is added, with a random sign, to the direction that carries
the least so far, which keeps the logits' variance right on average.
"""

import math

import numpy as np

from lrx.core.progress import stage
from lrx.core.tensors import Array, Feeds
from lrx.graph.draft import Draft
from lrx.graph.model import Model
from lrx.mcbn.bank import Bank
from lrx.mcbn.engine import Engine
from lrx.runtime.devices import Device

PROBES = 16  # inputs on which the influence is measured
_MOST_OUTPUTS = 4096  # of each input; more are thinned out


def influence(model: Model, size: int, bank: Bank, feeds: Feeds, device: Device, batch_size: int) -> Array:
    """[draws, draws]: the Gram matrix of how the draws move the first output, of `size` numbers, on these inputs."""
    draft = Draft(model)
    flat = draft.op("Reshape", draft.graph.outputs[0], [0, -1])
    draft.graph.outputs = [draft.op("Slice", flat, [0], [2**62], [1], [math.ceil(size / _MOST_OUTPUTS) | 1])]
    engine = Engine(draft.finish(prune=True), bank, device, batch_size)
    draws = np.tile(np.arange(len(bank)), (len(next(iter(feeds.values()))), 1))
    with stage("Measuring the draws' influence", draws.size) as advance:
        outputs = engine.run(engine.start(feeds), draws, advance)
    moves = np.nan_to_num(outputs.swapaxes(0, 1).reshape(len(bank), -1).astype(np.float64), posinf=0, neginf=0)
    moves -= moves.mean(axis=0)
    return moves @ moves.T


def balanced_draws(bank: Bank, gram: Array, passes: int, rng: np.random.Generator) -> tuple[Bank, Array]:
    """The draws to run, and the matrix [recorded draws, passes] that turns their logits into the recorded draws'."""
    loads, axes = _principal(gram)
    carried, directions = loads[: passes - 1].copy(), axes[: passes - 1].copy()
    for load, axis in zip(loads[passes - 1 :], axes[passes - 1 :], strict=True):
        lightest = carried.argmin()
        carried[lightest] += load
        directions[lightest] += rng.choice([-1, 1]) * axis
    corners = _simplex(passes, rng)
    blend = 1 / len(bank) + corners @ directions / np.sqrt(len(bank))  # [passes, draws]; each row sums to 1
    var = np.exp(blend @ np.log(bank.var + bank.epsilon)) - bank.epsilon
    mixing = (1 + np.sqrt(len(bank)) * axes[: passes - 1].T @ corners.T) / passes
    return Bank(bank.norms, blend @ bank.mean, np.maximum(var, 0)), mixing


def _principal(gram: Array) -> tuple[Array, Array]:
    """The strength of each direction, strongest first, and the directions [draws − 1, draws], each summing to 0."""
    contrasts = _contrasts(len(gram))
    loads, vectors = np.linalg.eigh(contrasts.T @ gram @ contrasts)
    axes = (contrasts @ vectors).T[::-1]
    signs = np.sign(np.take_along_axis(axes, np.abs(axes).argmax(axis=1)[:, None], axis=1))  # LAPACK's are arbitrary
    return np.maximum(loads[::-1], 0), axes * signs


def _simplex(count: int, rng: np.random.Generator) -> Array:
    """[count, count − 1]: points with mean 0 and the identity for covariance, turned at random."""
    turn, _ = np.linalg.qr(rng.standard_normal((count - 1, count - 1)))
    return np.sqrt(count) * _contrasts(count) @ turn


def _contrasts(count: int) -> Array:
    """[count, count − 1]: orthonormal columns that each sum to 0."""
    return np.linalg.qr(np.ones((count, 1)), mode="complete")[0][:, 1:]
