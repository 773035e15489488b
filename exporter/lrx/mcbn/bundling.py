"""Building a bundle, and checking it against the same draws run one by one."""

import json
from dataclasses import replace
from functools import partial

import numpy as np

from lrx.core.errors import LrxError
from lrx.evaluate.eval_model import EvalModel
from lrx.evaluate.shapes import example_feeds
from lrx.graph.model import Model
from lrx.mcbn.batch_layout import freest_head, layout_of
from lrx.mcbn.draws import Schedule
from lrx.mcbn.engine import Engine
from lrx.mcbn.summariser import Summariser
from lrx.mcbn.templates import int8_template
from lrx.passes.bundle import METADATA_KEY, bundled, stack_all_draws
from lrx.passes.novelty import NoveltyTables, with_distances
from lrx.passes.unrolling import unroll_draws, with_unsampled_copy
from lrx.runtime.context import Context
from lrx.runtime.session import Session
from lrx.tasks.prediction import Summary

_FORMAT_VERSION = 1
_CHECKED_ROWS = 2
_TOLERANCE = 2e-2  # of the largest prediction
_MOST_INT8_PASSES = 128  # each is a copy of the graph


def build_bundle(
    eval_model: EvalModel, schedule: Schedule, novelty: NoveltyTables | None, summary: Summary, title: object
) -> Model:
    source = freest_head(eval_model)
    model = with_distances(source, novelty)
    if not schedule.sampled:
        result = bundled(model, None, summary)
    elif source.fixed_batch:
        raise LrxError(f"{title}: has its batch size built into its graph. Export it with a free batch size.")
    else:
        result = _sampling(source, with_unsampled_copy(model), schedule, summary)
        _verify(result, source, schedule, summary)
    settings = {
        "version": _FORMAT_VERSION,
        "method": schedule.method,
        "passes": schedule.passes,
        "seed": schedule.seed,
        "task": eval_model.task,
    }
    return result.with_metadata({METADATA_KEY: json.dumps(settings)})


def _sampling(source: Model, with_copy: Model, schedule: Schedule, summary: Summary) -> Model:
    """Float draws are stacked along the batch axis. In int8 each is folded into a copy of the graph."""
    bank = schedule.bank
    if schedule.int8 is None:
        stack = partial(stack_all_draws, norms=bank.norms, draws=bank.feeds(), layout=layout_of(source, bank.norms))
        return bundled(with_copy, stack, summary)
    if schedule.passes > _MOST_INT8_PASSES:
        raise LrxError(
            f"--passes {schedule.passes}: an int8 bundle holds at most {_MOST_INT8_PASSES}. "
            "Use --method fast --passes 16, which stands for all the recorded draws."
        )
    template = int8_template(with_copy, bank, schedule.int8)
    return bundled(template.model, partial(unroll_draws, template=template), summary)


def _verify(result: Model, source: Model, schedule: Schedule, summary: Summary) -> None:
    """The bundle runs its draws together, and must still give what they give one by one."""
    feeds = example_feeds(source, _CHECKED_ROWS)
    engine = Engine(source, schedule.bank, Context(batch_size=_CHECKED_ROWS))
    passes = engine.run(engine.start(feeds), schedule.table(0, _CHECKED_ROWS), int8=schedule.int8)
    expected = Summariser(replace(summary, conformal=None))(passes)[summary.definition.prediction]
    found = Session(result).run(feeds)[summary.definition.prediction]
    if not np.allclose(found, expected, rtol=0, atol=_TOLERANCE * float(np.abs(expected).max()), equal_nan=True):
        raise LrxError(
            "The model mixes the rows of a batch once its draws are stacked, so it cannot be bundled. Use `lrx sample`."
        )
