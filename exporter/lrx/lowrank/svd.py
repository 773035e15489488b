"""Truncated SVD, and the matrices that stand for a layer's kernel.

Only the leading singular vectors are wanted, so they come from the eigenvectors of the smaller Gram matrix, in
float64. That loses singular values below 1e-8 of the largest, which float32 weights do not hold in the first place.
"""

from dataclasses import dataclass

import numpy as np

from lrx.algebra.matrices import Matrix, as_float64, gram, leading_eigenpairs, namespace, product
from lrx.algebra.placement import ON_THE_CPU, Algebra
from lrx.calibration.rows import kernel_as_matrix
from lrx.core.errors import LrxError
from lrx.core.tensors import Array
from lrx.graph.layers import Layer
from lrx.lowrank.costs import Pair, sides
from lrx.passes.pairs import Factors, Form

_BLOCK = 2**24  # numbers converted to float64 at a time


@dataclass(frozen=True, eq=False)
class Spectrum:
    """The leading left singular vectors of a matrix, and its squared singular values, largest first."""

    vectors: Matrix  # [m, k]
    energies: Matrix  # [k]
    total: float  # the sum of all the energies

    def lost(self, rank: int) -> float:
        """The squared error of keeping `rank` directions."""
        return max(self.total - float(self.energies[:rank].sum()), 0.0)

    def relative_error(self, rank: int) -> float:
        return (self.lost(rank) / self.total) ** 0.5 if self.total else 0.0


def decompose(matrix: Matrix, rank: int | None = None) -> Spectrum:
    """The first `rank` directions of `matrix`, or all of them."""
    xp = namespace(matrix)
    tall = matrix.shape[0] > matrix.shape[1]
    square = _gram(matrix.T if tall else matrix)
    total = float(xp.trace(square))
    energies, vectors = leading_eigenpairs(square, min(rank or len(square), len(square)))
    if tall:  # those were right singular vectors
        vectors = _product(matrix, vectors)
        sound = energies[-1] > 1e-10 * energies[0]
        vectors = vectors / xp.sqrt(energies) if sound else xp.linalg.qr(vectors)[0]
    return Spectrum(vectors, energies.clip(min=0), total)


def singular_values(layer: Layer, form: Form = Form.CHANNEL) -> Array:
    """All of them, largest first."""
    matrix = as_matrix(layer, form)
    square = _gram(matrix.T if matrix.shape[0] > matrix.shape[1] else matrix)
    return np.sqrt(np.maximum(np.linalg.eigvalsh(square)[::-1], 0))


def as_matrix(layer: Layer, form: Form = Form.CHANNEL) -> Array:
    """The kernel as the matrix that `form` factorises.

    Its axes run [outputs, *reversed window, inputs], so that both forms are reshapes of one layout: channel is
    [outputs, kw·kh·inputs] and spatial is [outputs·kw, kh·inputs].
    """
    kernel = layer.kernel
    if not np.isfinite(kernel).all():
        raise LrxError(f"{layer.name}: its weights hold NaN or infinity, so the model is damaged.")
    return kernel_as_matrix(kernel).reshape(sides(layer, form))


def as_kernels(layer: Layer, form: Form, first: Array, second: Array | None = None) -> tuple[Array, ...]:
    """The kernels for matrix ≈ second @ first; without `second`, the one kernel of a whole layer."""
    outputs, inputs, *window = layer.shape
    windows = ([window[0], 1], [1, window[1]]) if form is Form.SPATIAL else (window, [1] * len(window))
    shaped = [first.reshape(len(first), *windows[0][::-1], inputs)]
    if second is not None:
        shaped.append(second.reshape(outputs, *windows[1][::-1], len(first)))
    return tuple(each.transpose(0, *range(each.ndim - 1, 0, -1)) for each in shaped)


def projected(layer: Layer, pair: Pair, spectrum: Spectrum, algebra: Algebra = ON_THE_CPU) -> Factors:
    """The pair U, UᵀW. For the weights' own spectrum, UᵀW is S·Vᵀ."""
    second = spectrum.vectors[:, : pair.rank]
    first = algebra.run(_product, as_matrix(layer, pair.form).T, second).T
    return Factors(layer, as_kernels(layer, pair.form, first, second), pair.form)


def _gram(matrix: Matrix) -> Matrix:
    xp = namespace(matrix)
    total = xp.zeros((len(matrix), len(matrix)), dtype=xp.float64, device=matrix.device)
    step = max(_BLOCK // len(matrix), 1)
    for start in range(0, matrix.shape[1], step):
        total += gram(as_float64(matrix[:, start : start + step]).T)
    return total


def _product(matrix: Matrix, vectors: Matrix) -> Matrix:
    step = max(_BLOCK // matrix.shape[1], 1)
    blocks = (as_float64(matrix[start : start + step]) for start in range(0, len(matrix), step))
    return namespace(matrix).concatenate([product(block, vectors) for block in blocks])
