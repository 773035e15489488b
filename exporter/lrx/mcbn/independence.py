"""An input's answer must not depend on the rest of its batch. Sampling stacks inputs and draws as it likes."""

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tensors import Array, Feeds
from lrx.evaluate.shapes import example_feeds
from lrx.graph.model import Model, nested_nodes
from lrx.graph.parts import extract
from lrx.mcbn.layout import freed
from lrx.runtime.session import Session

_OUTLIER = 50  # times an ordinary input
# Shares of the largest output. A batch of the same size takes the same arithmetic; other sizes round otherwise.
_SAME_SIZE = 1e-4
_OTHER_SIZE = 2e-2


def require_independent_rows(model: Model, title: object, feeds: Feeds | None = None) -> None:
    """Refuse a model whose first output for one row changes with the others, on `feeds` or on made-up inputs."""
    whole = extract(model, [model.outputs[0].name])
    whole = freed(whole) or whole
    if whole.fixed_batch == 1:
        return
    operators = {inner.op_type for node in whole.proto.graph.node for inner in (node, *nested_nodes(node))}
    if any(name.startswith("DynamicQuantize") for name in operators):
        raise LrxError(
            f"{title}: is dynamically quantised, which takes its scales from the whole batch, so one input's answer "
            "would depend on the others. Use the float model, or one with static quantisation."
        )
    rows = whole.fixed_batch or 3
    source = feeds or example_feeds(whole, rows)
    ordinary = {name: np.resize(values, (rows, *values.shape[1:])) for name, values in source.items()}
    session = Session(whole, optimize=False)

    def answer(inputs: Feeds, row: int) -> Array:
        (output,) = session.run(inputs).values()
        return np.asarray(output[row], np.float64)

    expected = answer(ordinary, 1)
    trials = [(answer({name: _among_outliers(values) for name, values in ordinary.items()}, 1), _SAME_SIZE)]
    if whole.fixed_batch is None:
        trials.append((answer({name: values[1:] for name, values in ordinary.items()}, 0), _OTHER_SIZE))
    size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    if not all(np.allclose(found, expected, rtol=0, atol=share * size, equal_nan=True) for found, share in trials):
        raise LrxError(
            f"{title}: mixes the rows of a batch: its output for one input changed when only the others did. A "
            "reduction or normalisation over the batch axis does that, and so does dropout that was left on. "
            "Export the model in eval mode, with each input treated apart."
        )


def _among_outliers(values: Array) -> Array:
    """Row 1 as it is, among rows that are far out. Integers may be indices, for which only 0 is sure to be valid."""
    changed = _OUTLIER * values if values.dtype.kind == "f" else np.zeros_like(values)
    changed[1] = values[1]
    return changed
