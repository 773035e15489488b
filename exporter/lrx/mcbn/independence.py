"""Checking that an input's answer does not depend on the rest of its batch, because sampling regroups inputs freely."""

from collections.abc import Callable
from functools import partial

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tensors import Array, Feeds
from lrx.evaluate.outputs import judged_output
from lrx.evaluate.shapes import example_feeds
from lrx.graph.batch_first import shared_inputs
from lrx.graph.extraction import extract
from lrx.graph.model import Model, nested_nodes
from lrx.graph.row_independence import keeps_rows_apart
from lrx.mcbn.batch_layout import try_free_batch
from lrx.runtime.session import Session

_OUTLIER = 50  # times an ordinary input
# Shares of the largest output. A batch of the same size takes the same arithmetic; other sizes round otherwise.
_SAME_SIZE = 1e-4
_OTHER_SIZE = 2e-2


def require_independent_rows(model: Model, title: object, feeds: Feeds | None = None) -> None:
    """Refuse a model whose judged output for one row changes with the others, on `feeds` or on made-up inputs."""
    whole = extract(model, [judged_output(model).name])
    whole = try_free_batch(whole) or whole
    if whole.fixed_batch == 1:
        return
    if whole.fixed_batch is None and keeps_rows_apart(whole, example_feeds(whole, 2), example_feeds(whole, 3)):
        return
    operators = {inner.op_type for node in whole.proto.graph.node for inner in (node, *nested_nodes(node))}
    if any(name.startswith("DynamicQuantize") for name in operators):
        raise LrxError(
            f"{title}: is dynamically quantised, which takes its scales from the whole batch, so one input's answer "
            "would depend on the others. Use the float model, or one with static quantisation."
        )
    rows = whole.fixed_batch or 3
    source = feeds or example_feeds(whole, rows)
    session = Session(whole, optimize=False)

    def answer(change: Callable[[Array], Array], row: int = 1) -> Array | None:
        """None if the model refuses the inputs, as it does a number that it takes for an index out of range."""
        inputs = {name: change(np.resize(x, (rows, *x.shape[1:]))) if x.ndim else x for name, x in source.items()}
        inputs |= {name: source[name][[0] * len(inputs[name])] for name in shared_inputs(whole)}
        try:
            (output,) = session.run(inputs).values()
        except LrxError:
            return None
        return np.asarray(output[row], np.float64)

    expected = answer(lambda values: values)
    if expected is None:
        return
    trials = [(answer(partial(_among_others, scale=scale)), _SAME_SIZE) for scale in (_OUTLIER, 0)]
    if whole.fixed_batch is None:
        trials.append((answer(lambda values: values[1:], row=0), _OTHER_SIZE))
    size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    for found, share in trials:
        if found is not None and not np.allclose(found, expected, rtol=0, atol=share * size, equal_nan=True):
            raise LrxError(
                f"{title}: mixes the rows of a batch: its output for one input changed when only the others did. A "
                "reduction or normalisation over the batch axis does that, and so does dropout that was left on. "
                "Export the model in eval mode, with each input treated apart."
            )


def _among_others(values: Array, scale: int) -> Array:
    """Row 1 as it is, among rows times `scale`. Integers may be indices, for which only 0 is sure to be valid."""
    with np.errstate(over="ignore"):
        changed = scale * values if values.dtype.kind == "f" else np.zeros_like(values)
    changed[1] = values[1]
    return changed
