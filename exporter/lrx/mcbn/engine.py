"""Running inputs under draws. Every sampling method comes down to a table of which draws each input runs under.

A pass costs what plain inference does if its draw is folded into the convolutions. On a CPU that takes a session for
each draw, which pays only for many inputs. Other jobs, and all on a GPU, run in one session: see `one_session`.

Passes in int8 are always folded, because a BatchNorm between two integer layers would cost what they save. They
run on the CPU, since CUDA has no integer kernels for them.
"""

import math
from functools import cached_property

import numpy as np

from lrx.core.progress import Advance
from lrx.core.tensors import Array, Feeds
from lrx.graph.editor import GraphEditor
from lrx.graph.extraction import extract
from lrx.graph.model import Model
from lrx.mcbn.bank import Bank
from lrx.mcbn.batch_layout import layout_of, try_free_batch
from lrx.mcbn.one_session import OneSession
from lrx.mcbn.templates import Int8Plan, float_template, int8_template
from lrx.passes.stacking import boundary
from lrx.passes.unrolling import DrawTemplate
from lrx.runtime.context import Context
from lrx.runtime.devices import CPU, Device
from lrx.runtime.session import Session

# What building a session costs, counted in values that a stacked norm scales and shifts in the same time.
_BUILD_COST = 12_000_000
_BUILD_COST_PER_BYTE = 2


class Engine:
    """Samples a model that has one output. The layers ahead of the first sampled norm run only once, in `start`."""

    def __init__(self, model: Model, bank: Bank, context: Context) -> None:
        free = try_free_batch(model)
        self._model = free or model
        self._sampled_part = self._model  # `start` cuts off the layers that run only once
        self._bank = bank
        self._context = context
        self._layout = layout_of(free, bank.norms) if free else None
        self._boundary = self._find_boundary()

    def start(self, feeds: Feeds) -> Feeds:
        """Run the layers that no draw affects, and return the tensors that `run` continues from."""
        known = feeds if self._shared_session is None else feeds | self._shared_session.run_rows(feeds)
        state = {name: known[name] for name in self._boundary}
        if self._shared_session is not None and self._sampled_part is self._model:
            self._sampled_part = extract(self._model, [spec.name for spec in self._model.outputs], state)
        return state

    def run(self, state: Feeds, draws: Array, advance: Advance = lambda _: None, int8: Int8Plan | None = None) -> Array:
        """[N, passes, ...]: the output for each input under each of its `draws` [N, passes]."""
        if int8 is None and self._stackable and not self._folding_pays(draws.size / len(_used(draws))):
            return self._one_session.run(state, draws, advance)
        return self._run_folded(self._template(int8), CPU if int8 else self._context.device, state, draws, advance)

    def _template(self, int8: Int8Plan | None) -> DrawTemplate:
        if int8 is None:
            return float_template(self._sampled_part, self._bank)
        return int8_template(self._sampled_part, self._bank, int8)

    @property
    def _stackable(self) -> bool:
        """Where the batch was merged with another axis, nothing says which of the two comes first."""
        return self._layout is not None and all(norm.input in self._layout.rowwise for norm in self._bank.norms)

    def _folding_pays(self, rows_per_draw: float) -> bool:
        assert self._layout is not None
        convolutions = {node.output[0] for node in self._model.proto.graph.node if node.op_type == "Conv"}
        folded = [self._layout.shapes[norm.input] for norm in self._bank.norms if norm.input in convolutions]
        saved = rows_per_draw * sum(math.prod(shape[1:]) for shape in folded)
        return (
            not self._context.device.accelerated
            and saved > _BUILD_COST + _BUILD_COST_PER_BYTE * self._sampled_part.nbytes
        )

    @cached_property
    def _one_session(self) -> OneSession:
        assert self._layout is not None
        return OneSession(self._sampled_part, self._bank, self._layout, self._context)

    @cached_property
    def _shared_session(self) -> Session | None:
        computed = [name for name in self._boundary if name not in {spec.name for spec in self._model.inputs}]
        return Session(extract(self._model, computed), self._context.device, announce=True) if computed else None

    def _find_boundary(self) -> list[str]:
        if self._layout is None:
            return [spec.name for spec in self._model.inputs]
        editor = GraphEditor(self._model)
        # A convolution stays with its norm, so that the two can be folded.
        foldable = [n.input for n in self._bank.norms if any(m.op == "Conv" for m in editor.tensor(n.input).inputs)]
        # Casting an input once would save less than the session that does it costs.
        casts = [node.outputs[0].name for x in editor.graph.inputs for node in x.outputs if node.op == "Cast"]
        sampled = [*foldable, *(norm.output for norm in self._bank.norms)]
        cheap = [name for name in casts if any(node.outputs[0].name in sampled for node in editor.tensor(name).outputs)]
        tensors, _ = boundary(editor, [*cheap, *sampled], self._layout)
        return [tensor.name for tensor in tensors]

    def _run_folded(
        self, template: DrawTemplate, device: Device, state: Feeds, draws: Array, advance: Advance
    ) -> Array:
        outputs = None
        for draw, model in template.models(_used(draws).tolist()):
            session = Session(model, device, spin=True)
            rows, passes = np.nonzero(draws == draw)
            for start in range(0, len(rows), self._context.batch_size):
                part = slice(start, start + self._context.batch_size)
                (output,) = session.run_rows({name: values[rows[part]] for name, values in state.items()}).values()
                outputs = np.empty(draws.shape + output.shape[1:], output.dtype) if outputs is None else outputs
                outputs[rows[part], passes[part]] = output
                advance(len(output))
        assert outputs is not None
        return outputs


def _used(draws: Array) -> Array:
    return np.flatnonzero(np.bincount(draws.ravel()))
