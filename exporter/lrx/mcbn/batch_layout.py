"""Finding out how a model holds its batch."""

from collections.abc import Sequence

from lrx.core.errors import LrxError, OutOfMemoryError
from lrx.evaluate.eval_model import EvalModel
from lrx.evaluate.outputs import judged_output
from lrx.evaluate.shapes import example_feeds, measure_dtypes, measure_shapes
from lrx.graph.batch_first import shared_inputs
from lrx.graph.constants import dependents
from lrx.graph.dynamic_batch import with_dynamic_batch
from lrx.graph.editor import GraphEditor
from lrx.graph.extraction import extract
from lrx.graph.layers import Norm
from lrx.graph.model import Model
from lrx.passes.stacking import Layout
from lrx.runtime.session import Session
from lrx.runtime.tolerance import same_values

_ROWS = (2, 3)
_SEQUENCES = ("SplitToSequence", "SequenceConstruct", "SequenceInsert", "SequenceErase", "SequenceMap", "Loop")


def try_free_batch(model: Model) -> Model | None:
    """`model` with a free batch size, or None if that changes its answers or stops it from running."""
    if model.fixed_batch is None:
        return model
    free = with_dynamic_batch(model)
    name = judged_output(model).name
    try:
        fixed_session = Session(extract(model, [name]), optimize=False)
        free_session = Session(extract(free, [name]), optimize=False)
        for rows in _ROWS:
            feeds = example_feeds(free, rows)
            feeds |= {shared: feeds[shared][[0] * rows] for shared in shared_inputs(free)}
            if not same_values(free_session.run(feeds)[name], fixed_session.run_rows(feeds)[name]):
                return None
    except OutOfMemoryError:
        raise
    except LrxError:
        return None
    return free


def freest_head(eval_model: EvalModel) -> Model:
    """The model with its head as the only output, and with a free batch size if it can have one."""
    model = eval_model.head_only()
    return try_free_batch(model) or model


def layout_of(model: Model, norms: Sequence[Norm]) -> Layout:
    """The layout of a model whose batch size is free."""
    editor = GraphEditor(model)
    ahead = dependents(editor, editor.graph.inputs) - dependents(editor, [editor.tensor(norm.output) for norm in norms])
    tensors = [name for name in ahead if not any(node.op in _SEQUENCES for node in editor.tensor(name).inputs)]
    names = [*sorted(tensors), *(norm.input for norm in norms), *(spec.name for spec in model.outputs)]
    small, large = measure_shapes(model, names, *(example_feeds(model, rows) for rows in _ROWS))
    rowwise = {name for name in names if (small[name][:1], large[name][:1]) == ((2,), (3,))}
    return Layout(rowwise, small, measure_dtypes(model, [norm.input for norm in norms]))
