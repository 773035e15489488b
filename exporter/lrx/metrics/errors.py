"""The difference between an output and a reference's, number by number."""

import numpy as np

from lrx.core.tensors import Array


def errors_and_values(output: Array, reference: Array) -> tuple[Array, Array]:
    """The errors and the reference's values, in float64. A masked logit, which is −inf in both, gives 0 for each."""
    exact = reference.astype(np.float64)
    with np.errstate(invalid="ignore"):
        error = np.where(output == reference, 0, output.astype(np.float64) - exact)
    return error, np.nan_to_num(exact, posinf=0, neginf=0)
