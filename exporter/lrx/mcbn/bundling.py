"""Building a bundle, and checking it against the same draws run one by one."""

import json

import numpy as np

from lrx.core.errors import LrxError
from lrx.evaluate.eval_model import EvalModel
from lrx.evaluate.shapes import example_feeds
from lrx.graph.model import Model
from lrx.mcbn.batch_layout import layout_of, try_free_batch
from lrx.mcbn.draws import Schedule
from lrx.mcbn.engine import Engine
from lrx.mcbn.summariser import Summariser
from lrx.passes.bundle import METADATA_KEY, bundled
from lrx.runtime.context import Context
from lrx.runtime.session import Session
from lrx.tasks.prediction import Summary

_FORMAT_VERSION = 1
_CHECKED_ROWS = 2
_TOLERANCE = 2e-2  # of the largest prediction


def build_bundle(eval_model: EvalModel, schedule: Schedule, summary: Summary, title: object) -> Model:
    source = try_free_batch(eval_model.head_only())
    if source is None:
        raise LrxError(f"{title}: has its batch size built into its graph. Export it with a free batch size.")
    norms = schedule.bank.norms
    result = bundled(source, norms, schedule.bank.feeds(), layout_of(source, norms), summary)
    _verify(result, source, schedule, summary)
    settings = {
        "version": _FORMAT_VERSION,
        "method": schedule.method,
        "passes": schedule.passes,
        "seed": schedule.seed,
        "task": eval_model.task,
    }
    return result.with_metadata({METADATA_KEY: json.dumps(settings)})


def _verify(result: Model, source: Model, schedule: Schedule, summary: Summary) -> None:
    """The bundle stacks its draws along the batch axis, and must still give what they give one by one."""
    feeds = example_feeds(source, _CHECKED_ROWS)
    engine = Engine(source, schedule.bank, Context(batch_size=_CHECKED_ROWS))
    passes = engine.run(engine.start(feeds), schedule.table(0, _CHECKED_ROWS))
    expected = Summariser(summary)(passes)[summary.definition.prediction]
    found = Session(result).run(feeds)[summary.definition.prediction]
    if not np.allclose(found, expected, rtol=0, atol=_TOLERANCE * float(np.abs(expected).max()), equal_nan=True):
        raise LrxError(
            "The model mixes the rows of a batch once its draws are stacked, so it cannot be bundled. Use `lrx sample`."
        )
