"""Made-up inputs, and the shapes and types that a model's tensors take on them."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from lrx.core.progress import note
from lrx.core.tensors import SHAPES_KEY, Feeds, TensorSpec
from lrx.graph.extraction import extract, shapes_of
from lrx.graph.model import Model
from lrx.graph.shape_inference import inferred
from lrx.runtime.session import Session

Shapes = dict[str, tuple[int, ...]]
_ASSUMED = {4: 224, 5: 32}  # the size of a free axis, by the input's rank; otherwise 128


def example_shapes(model: Model) -> dict[str, list[int]]:
    """The input sizes, without the batch axis, that the model was exported with."""
    return dict(json.loads(model.metadata.get(SHAPES_KEY, "{}")))


def example_feeds(model: Model, rows: int = 1, *, announce: bool = False) -> Feeds:
    """Made-up inputs of the right shapes: noise, or ones where they are integers such as token ids and masks."""
    rng = np.random.default_rng(0)
    known = example_shapes(model)
    feeds = {}
    for spec in model.inputs:
        shape = _filled(spec, model.fixed_batch or rows, known.get(spec.name))
        if announce and None in (spec.shape or ())[1:]:
            note(f"{spec.name} has free axes; taking its shape as {list(shape)}.")
        values = np.ones(shape) if spec.dtype.kind in "iub" else rng.standard_normal(shape, np.float32)
        feeds[spec.name] = values.astype(spec.dtype)
    return feeds


def input_bytes(feeds: Feeds) -> int:
    """A measure of the work that inputs bring. A token counts as the 256 numbers or so that it is embedded as."""
    return sum(x.size * (1024 if x.dtype.kind in "iu" and x.itemsize > 1 else 4) for x in feeds.values())


def one_input_bytes(model: Model) -> int:
    return max(input_bytes(example_feeds(model)) // (model.fixed_batch or 1), 1)


def measure_shapes(model: Model, names: Iterable[str], *feeds: Feeds) -> list[Shapes]:
    """The shapes of the named tensors under each set of feeds. The model runs only where inference gives up."""
    wanted = list(dict.fromkeys(names))
    known = [inferred(model, each) for each in feeds]
    if all(name in tensors for tensors in known for name in wanted):
        return [{name: tensors[name].shape for name in wanted} for tensors in known]
    return shapes_in_runs(model, wanted, *feeds)


def measure_dtypes(model: Model, names: Sequence[str]) -> dict[str, np.dtype[Any]]:
    feeds = example_feeds(model)
    known = inferred(model, feeds)
    found = known if known.keys() >= set(names) else Session(extract(model, names), optimize=False).run(feeds)
    return {name: found[name].dtype for name in names}


def shapes_in_runs(model: Model, wanted: Sequence[str], *feeds: Feeds) -> list[Shapes]:
    """Like `measure_shapes`, but the model always runs, which shows that it accepts these feeds."""
    session = Session(shapes_of(model, wanted), optimize=False)
    runs = (session.run(each).values() for each in feeds)
    return [{name: tuple(shape.tolist()) for name, shape in zip(wanted, run, strict=True)} for run in runs]


def _filled(spec: TensorSpec, rows: int, known: list[int] | None) -> tuple[int, ...]:
    if not spec.shape:
        return () if spec.shape == () else (rows, *(known or [1]))
    free = known or [_ASSUMED.get(len(spec.shape), 128)] * (len(spec.shape) - 1)
    return (spec.shape[0] or rows, *(fixed or size for fixed, size in zip(spec.shape[1:], free, strict=True)))
