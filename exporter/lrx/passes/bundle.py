"""One graph that holds the draws, runs them all and reduces them. Its weights are stored once."""

from collections.abc import Sequence

import numpy as np

from lrx.core.tensors import Feeds
from lrx.graph.draft import Draft
from lrx.graph.layers import Norm
from lrx.graph.model import Model
from lrx.passes.stacking import Layout, stack_draws
from lrx.passes.summary import Summary, declare_results, summarise

METADATA_KEY = "lrx.bundle"


def bundled(model: Model, norms: Sequence[Norm], draws: Feeds, layout: Layout, summary: Summary) -> Model:
    """Every row meets every one of `draws`, so an answer does not depend on what else is in the batch."""
    draft, passes = Draft(model), len(draws[norms[0].keys[0]])
    first = draft.graph.inputs[0]
    rows = draft.op("Slice", draft.op("Shape", first), [0], [1])
    numbers = draft.op("Expand", np.arange(passes, dtype=np.int64)[None], draft.op("Concat", rows, [passes], axis=0))
    outputs = stack_draws(draft, norms, draws, numbers, passes, layout)
    declared = next(value for value in model.proto.graph.input if value.name == first.name).type.tensor_type.shape.dim
    declare_results(draft, summarise(draft, outputs, summary), (declared[0].dim_param if declared else "") or "batch")
    return draft.finish(prune=True, keep_shapes=False)
