"""Running many draws in one session, which holds them all. A run only names the inputs and the draws that it takes.

    stacked   each row of a run has a draw of its own, so that even a few inputs fill a batch.
    folded    all rows of a run share one draw, which is folded into the weights. It is for large jobs on a GPU.

On a GPU the inputs are uploaded once, and all their passes come back in one copy.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.progress import Advance
from lrx.core.tensors import Array, Feeds
from lrx.evaluate.forms import fastest, other_forms
from lrx.graph.editor import GraphEditor
from lrx.graph.model import OWN_PREFIX, Model
from lrx.mcbn.bank import Bank
from lrx.passes.drawn_weights import draw_into_weights
from lrx.passes.stacking import Layout, draw_by_row
from lrx.runtime.context import Context
from lrx.runtime.session import Session

_ROWS = f"{OWN_PREFIX}rows"
_DRAWS = f"{OWN_PREFIX}draws"


@dataclass(frozen=True, eq=False)
class _Form:
    session: Session
    folded: bool

    def run(self, state: Feeds, draws: Array, places: Array, after_run: Callable[[], None] = lambda: None) -> Array:
        """[runs, size, ...]: the outputs for these `places` [runs, size] in the flattened table of `draws`."""
        chosen = draws.ravel()[places[:, :1] if self.folded else places]
        return self.session.run_indexed(state, {_ROWS: places // draws.shape[1], _DRAWS: chosen}, after_run)


class OneSession:
    def __init__(self, model: Model, bank: Bank, layout: Layout, context: Context) -> None:
        self._model = model
        self._bank = bank
        self._layout = layout
        self._context = context
        self._raced: _Form | None = None
        self._size = 0  # of a run once the forms have raced, since each new size costs another cuDNN search

    def run(self, state: Feeds, draws: Array, advance: Advance) -> Array:
        """[N, passes, ...]: the output for each input under each of its `draws` [N, passes]."""
        batch_size = self._context.batch_size
        counts = np.bincount(draws.ravel())
        if self._context.device.accelerated and self._raced is None and 2 * np.median(counts[counts > 0]) > batch_size:
            self._size = _even_size(int(counts.max()), batch_size)
            self._raced = self._race(state, draws)
        form = self._raced or self._stacked
        size = self._size or _even_size(draws.size, batch_size)
        places = _by_draw(draws, size) if form.folded else _in_runs(np.arange(draws.size), size)
        shares = iter(np.diff(np.linspace(0, draws.size, len(places) + 1).round()).astype(int).tolist())
        found = form.run(state, draws, places, lambda: advance(next(shares, 0)))
        outputs = np.empty((draws.size, *found.shape[2:]), found.dtype)
        outputs[places] = found
        return outputs.reshape(*draws.shape, *found.shape[2:])

    @cached_property
    def _stacked(self) -> _Form:
        editor, draws = self._editor(None)
        draw_by_row(editor, self._bank.norms, self._bank.feeds(), draws, self._layout)
        model = editor.finish(prune=True, keep_shapes=False)
        return _Form(Session(model, self._context.device, announce=True), folded=False)

    def _race(self, state: Feeds, draws: Array) -> _Form:
        """The fastest form that gives what the stacked one gives."""
        few = {name: values[: self._size] for name, values in state.items()}
        # A second draw shows up a form that keeps the first one's weights.
        table = np.tile([draws.min(), draws.max()], (len(next(iter(few.values()))), 1))
        places = _by_draw(table, self._size)
        feeds = few | {_ROWS: places[0], _DRAWS: places[0, :1]}
        others = (partial(_folded_form, make) for make in self._folded_sessions(feeds))
        plain = self._stacked
        return fastest(plain, others, lambda form: [form.run(few, table, places)], plain.session.device)

    def _folded_sessions(self, feeds: Feeds) -> Iterator[Callable[[], Session]]:
        editor, draw = self._editor(1)
        draw_into_weights(editor, self._bank.norms, self._bank.feeds(), draw)
        model = editor.finish(prune=True, keep_shapes=False)
        yield partial(Session, model, self._context.device)
        yield from other_forms(model, self._context.device, feeds)

    def _editor(self, draws: int | None) -> tuple[GraphEditor, gs.Variable]:
        """An editor of the model that takes the chosen rows of its inputs, and the input that names the draws."""
        editor = GraphEditor(self._model)
        rows = editor.variable(_ROWS, np.int64, [None])
        for spec in self._model.inputs:
            whole = editor.replace_input(spec.name, spec.dtype, [None, *spec.shape[1:]] if spec.shape else None)
            editor.replace(editor.tensor(spec.name), editor.op("Gather", whole, rows))
        numbers = editor.variable(_DRAWS, np.int64, [draws])
        editor.graph.inputs += [rows, numbers]
        return editor, numbers


def _folded_form(make: Callable[[], Session]) -> _Form:
    return _Form(make(), folded=True)


def _even_size(count: int, batch_size: int) -> int:
    """The size of the fewest runs, all equal, that hold `count` rows."""
    return math.ceil(count / math.ceil(count / batch_size))


def _in_runs(places: Array, size: int) -> Array:
    """[runs, size]. The last run is filled up with repeats."""
    return np.resize(places, (math.ceil(len(places) / size), size))


def _by_draw(draws: Array, size: int) -> Array:
    """The places in the flattened table of `draws`, in runs that each have one draw."""
    flat = draws.ravel()
    groups = np.split(np.argsort(flat, kind="stable"), np.cumsum(np.bincount(flat))[:-1])
    return np.vstack([_in_runs(group, size) for group in groups if len(group)])
