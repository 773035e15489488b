"""Choosing the basis of a pair's middle tensor so that it survives quantisation.

The pair U·A equals (U·R⁻¹)(R·A) for any invertible R. In the SVD's own basis the middle channels differ in size by
orders of magnitude, which is the worst case for one shared scale. With C the second moment of the middle tensor and G
the Gram matrix of U, rounding does the least harm when R·C·Rᵀ = R⁻ᵀ·G·R⁻¹. A random rotation keeps that balance, and
spreads the energy evenly over the channels.
"""

from collections.abc import Sequence

import numpy as np

from lrx.algebra.matrices import Matrix, gram, namespace
from lrx.algebra.placement import algebra_for, decomposing_work
from lrx.calibration.rows import output_rows, positions
from lrx.core.tensors import Array, Feeds
from lrx.graph.extraction import extract
from lrx.graph.layers import Layer
from lrx.graph.model import Model
from lrx.passes.pairs import Factors, replace_layers
from lrx.runtime.context import Context
from lrx.runtime.session import Session

_ROWS = 20_000  # of each middle tensor
_FLOOR = 1e-3  # of the mean eigenvalue, so that a direction that the data never takes is not blown up


def find_pairs(layers: Sequence[Layer]) -> list[tuple[Layer, Layer]]:
    """The pairs that `passes.pairs` made, while their first halves have no bias."""
    by_name = {layer.name: layer for layer in layers}
    halves = ((layer, by_name.get(layer.name.removesuffix(".first") + ".second")) for layer in layers)
    return [
        (first, second)
        for first, second in halves
        if second and second.input == first.output and first.bias is not None and not first.bias.any()
    ]


def with_balanced_pairs(
    model: Model, pairs: Sequence[tuple[Layer, Layer]], batches: Sequence[Feeds], context: Context
) -> Model:
    if not pairs:
        return model
    rng = context.rng()
    moments = _second_moments(model, [first for first, _ in pairs], batches, context)
    algebra = algebra_for(context, decomposing_work(half for pair in pairs for half in pair))
    replacements = []
    for (first, second), moment in zip(pairs, moments, strict=True):
        columns = np.moveaxis(second.kernel, 1, -1).astype(np.float64)  # [outputs, *window, rank]
        noise = rng.standard_normal(moment.shape)
        forward, backward = algebra.run(_balanced_basis, moment, columns.reshape(-1, len(moment)), noise)
        replacements.append(Factors(first, (np.tensordot(forward, first.kernel, 1),)))
        replacements.append(Factors(second, (np.moveaxis(np.tensordot(columns, backward, 1), -1, 1),)))
    return replace_layers(model, replacements)


def _balanced_basis(moment: Matrix, second: Matrix, noise: Matrix) -> tuple[Matrix, Matrix]:
    """R and its inverse, from C, from U, and from the square matrix of `noise` that gives the rotation."""
    xp = namespace(moment)
    root = _power(moment, 0.5)
    inverse_root = _power(moment, -0.5)
    balance = inverse_root @ _power(root @ gram(second) @ root, 0.5, 1e-6) @ inverse_root
    forward = xp.linalg.qr(noise)[0] @ _power(balance, 0.5, 0)
    return forward, xp.linalg.inv(forward)


def _second_moments(model: Model, layers: Sequence[Layer], batches: Sequence[Feeds], context: Context) -> list[Array]:
    session = Session(extract(model, [layer.output for layer in layers]), context.device)
    rng = context.rng()
    moments = [np.zeros((layer.shape[0], layer.shape[0])) for layer in layers]
    for batch in context.progress.track(batches, "Balancing the pairs"):
        outputs = session.run(batch)
        for layer, moment in zip(layers, moments, strict=True):
            available = positions(layer, outputs[layer.output])
            chosen = np.sort(rng.choice(available, min(available, _ROWS // len(batches) + 1), replace=False))
            moment += gram(output_rows(layer, outputs[layer.output], chosen)) / (len(chosen) * len(batches))
    return moments


def _power(matrix: Matrix, exponent: float, floor: float = _FLOOR) -> Matrix:
    """Of a symmetric matrix without negative eigenvalues."""
    values, vectors = namespace(matrix).linalg.eigh(matrix)
    values = values.clip(min=floor * (float(values.mean()) or 1.0) + 1e-30)
    return (vectors * values**exponent) @ vectors.T
