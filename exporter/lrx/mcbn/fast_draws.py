"""`--method fast`: a few made-up draws that stand for the whole bank.

A network's logits are close to linear in its BatchNorm statistics, and a few directions in the bank cause most of
their spread. `measure_influence` finds those directions. P passes at the corners of a simplex measure each input's
response along P − 1 of them, and one matrix product turns those responses into the logits under every recorded draw.

The bank has more directions than that. Each weaker one is added, with a random sign, to the direction that carries
the least so far, which keeps the logits' variance right on average. Only the strongest directions are ever worked out,
so that the cost is linear in the number of draws; the rest are folded in as random mixtures of the draws.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from lrx.core.tensors import Array, Feeds
from lrx.evaluate.eval_model import EvalModel
from lrx.graph.editor import GraphEditor
from lrx.mcbn.bank import Bank
from lrx.mcbn.engine import Engine
from lrx.runtime.context import Context

PROBES = 16  # inputs on which the influence is measured
_MOST_OUTPUTS = 4096  # of each input; more are thinned out
_MOST_DIRECTIONS = 128


@dataclass(frozen=True, eq=False)
class Influence:
    """The directions among the draws that move the output most, the strongest first."""

    loads: Array  # [directions]: the sum of squares that each causes
    axes: Array  # [directions, draws]: orthonormal, each summing to 0
    spread: Array = field(default_factory=lambda: np.ones(1))  # the draws' usual standard deviation: [outputs], or [1]

    @classmethod
    def none(cls) -> Self:
        return cls(np.empty(0), np.empty((0, 0)))

    @classmethod
    def from_gram(cls, gram: Array, basis: Array | None = None) -> Self:
        """From the Gram matrix of the draws' effects, or from that of the columns of `basis` [draws, directions]."""
        if basis is None:
            basis = _contrasts(len(gram))
            gram = basis.T @ gram @ basis
        loads, vectors = np.linalg.eigh(gram)
        axes = (basis @ vectors).T[::-1]
        largest = np.take_along_axis(axes, np.abs(axes).argmax(axis=1)[:, None], axis=1)
        return cls(np.maximum(loads[::-1], 0), axes * np.sign(largest))  # LAPACK's signs are arbitrary


def measure_influence(eval_model: EvalModel, bank: Bank, feeds: Feeds, context: Context) -> Influence:
    """How the draws move the judged output on these inputs."""
    size = math.prod(eval_model.shape)
    editor = GraphEditor(eval_model.head_only())
    flat = editor.op("Reshape", editor.tensor(eval_model.head), [0, -1])
    editor.graph.outputs = [editor.op("Slice", flat, [0], [2**62], [1], [math.ceil(size / _MOST_OUTPUTS) | 1])]
    engine = Engine(editor.finish(prune=True), bank, context)
    draws = np.tile(np.arange(len(bank)), (len(next(iter(feeds.values()))), 1))
    with context.progress.stage("Measuring the draws' influence", draws.size) as advance:
        outputs = engine.run(engine.start(feeds), draws, advance)
    moves = np.nan_to_num(outputs.swapaxes(0, 1).reshape(len(bank), -1), copy=False, posinf=0, neginf=0)
    moves = moves - moves.mean(axis=0, dtype=np.float64).astype(np.float32)
    variances = np.square(moves, dtype=np.float64).reshape(-1, outputs.shape[2]).mean(axis=0)
    each_apart = len(eval_model.shape) == 1 and size <= _MOST_OUTPUTS
    spread = np.sqrt(variances if each_apart else variances.mean(keepdims=True))
    moves /= np.abs(moves).max() or 1
    # A randomised range finder (Halko, Martinsson and Tropp 2011). With few draws, its basis spans them all.
    start = np.random.default_rng(0).standard_normal((len(bank), min(len(bank) - 1, _MOST_DIRECTIONS)), np.float32)
    basis = _orthonormal(moves @ (moves.T @ start))
    projected = (basis.T.astype(np.float32) @ moves).astype(np.float64)
    return replace(Influence.from_gram(projected @ projected.T, basis), spread=np.where(spread > 0, spread, 1.0))


def balanced_draws(bank: Bank, found: Influence, passes: int, rng: np.random.Generator) -> tuple[Bank, Array]:
    """The draws to run, and the matrix [recorded draws, passes] that turns their logits into the recorded draws'."""
    loads = found.loads
    axes = found.axes
    if (missing := passes - 1 - len(axes)) > 0:
        more = _orthonormal(np.hstack([axes.T, rng.standard_normal((len(bank), missing))]))[:, len(axes) :]
        loads = np.append(loads, np.zeros(missing))
        axes = np.vstack([axes, more.T])
    carried = loads[: passes - 1].copy()
    directions = axes[: passes - 1].copy()
    for load, axis in zip(loads[passes - 1 :], axes[passes - 1 :], strict=True):
        lightest = carried.argmin()
        carried[lightest] += load
        directions[lightest] += rng.choice([-1, 1]) * axis
    if len(axes) < len(bank) - 1:
        lighter = carried.argsort()[: passes // 2]
        directions[lighter] += _remainder(axes, len(lighter), rng)
    corners = _simplex(passes, rng)
    blend = 1 / len(bank) + corners @ directions / np.sqrt(len(bank))  # [passes, draws]; each row sums to 1
    var = np.exp(blend @ np.log(bank.var + bank.epsilon)) - bank.epsilon
    mixing = (1 + np.sqrt(len(bank)) * axes[: passes - 1].T @ corners.T) / passes
    return Bank(bank.norms, blend @ bank.mean, np.maximum(var, 0)), mixing


def _remainder(axes: Array, count: int, rng: np.random.Generator) -> Array:
    """[count, draws]: random vectors whose outer products sum, on average, to the projection on what `axes` lack."""
    draws = axes.shape[1]
    vectors = np.zeros((count, draws))
    vectors[rng.integers(count, size=draws), np.arange(draws)] = rng.choice([-1, 1], draws)
    vectors -= vectors.mean(axis=1, keepdims=True)
    return np.asarray(vectors - vectors @ axes.T @ axes)


def _orthonormal(columns: Array) -> Array:
    """As many orthonormal columns, each summing to 0, that span `columns` less their means."""
    return np.linalg.qr(np.hstack([np.ones((len(columns), 1)), columns]))[0][:, 1:]


def _simplex(count: int, rng: np.random.Generator) -> Array:
    """[count, count − 1]: points with mean 0 and the identity for covariance, turned at random."""
    turn, _ = np.linalg.qr(rng.standard_normal((count - 1, count - 1)))
    return np.sqrt(count) * _contrasts(count) @ turn


def _contrasts(count: int) -> Array:
    """[count, count − 1]: orthonormal columns that each sum to 0."""
    return np.linalg.qr(np.ones((count, 1)), mode="complete")[0][:, 1:]
