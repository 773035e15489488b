"""Finding out, by running it, how a model holds its batch."""

from collections.abc import Sequence

from lrx.core.errors import LrxError
from lrx.evaluate.shapes import example_feeds, measure_shapes
from lrx.graph.constants import dependents
from lrx.graph.draft import Draft
from lrx.graph.layers import Norm
from lrx.graph.model import Model
from lrx.graph.parts import extract, with_free_batch
from lrx.passes.stacking import Layout
from lrx.runtime.session import Session

_ROWS = (2, 3)
_SEQUENCES = ("SplitToSequence", "SequenceConstruct", "SequenceInsert", "SequenceErase", "SequenceMap", "Loop")


def freed(model: Model) -> Model | None:
    """`model` with a free batch size, or None if its size is built into the graph."""
    if model.fixed_batch is None:
        return model
    free, name = with_free_batch(model), model.outputs[0].name
    try:
        runs = measure_shapes(free, [name], *(example_feeds(free, rows) for rows in _ROWS))
    except LrxError:
        return None
    return free if all(run[name] == (rows, *runs[0][name][1:]) for run, rows in zip(runs, _ROWS, strict=True)) else None


def layout_of(model: Model, norms: Sequence[Norm]) -> Layout:
    """For a model whose batch size is free."""
    draft = Draft(model)
    ahead = dependents(draft, draft.graph.inputs) - dependents(draft, [draft.tensor(norm.output) for norm in norms])
    tensors = [name for name in ahead if not any(node.op in _SEQUENCES for node in draft.tensor(name).inputs)]
    names = [*sorted(tensors), *(norm.input for norm in norms), model.outputs[0].name]
    small, large = measure_shapes(model, names, *(example_feeds(model, rows) for rows in _ROWS))
    rowwise = {name for name in names if (small[name][:1], large[name][:1]) == ((2,), (3,))}
    # Mixed-precision models keep float32 parameters around float16 activations, so the type is read from a run too.
    inputs = Session(extract(model, [norm.input for norm in norms]), optimize=False).run(example_feeds(model))
    return Layout(rowwise, small, {name: values.dtype for name, values in inputs.items()})
