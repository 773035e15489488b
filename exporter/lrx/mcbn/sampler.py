"""Running a data set under schedules' draws, one chunk of bounded size at a time."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lrx.core.progress import Advance
from lrx.core.tensors import Array
from lrx.data.batch import Batch, joined
from lrx.data.dataset import Dataset
from lrx.evaluate.eval_model import EvalModel, require_finite
from lrx.mcbn.batch_layout import freest_head
from lrx.mcbn.chunk import Chunk
from lrx.mcbn.draws import Method, Schedule
from lrx.mcbn.engine import Engine
from lrx.mcbn.thumbnails import make_thumbnails
from lrx.passes.novelty import NoveltyTables, with_distances
from lrx.runtime.context import Context
from lrx.runtime.session import Session

_CHUNK_BYTES = 2**28  # of inputs and outputs held while the draws go by
_OUTPUT_BYTES = 2**25  # of the outputs among them, unless the model is so large that its sessions need more rows
_CHUNK_ROWS = 2048  # for each draw: enough to make its session's cost vanish


@dataclass(frozen=True, eq=False)
class _Pending:
    """Inputs that wait for their passes."""

    batch: Batch  # its inputs are the tensors that `Engine.start` gave
    known: dict[str, Array]  # those fields of their `Chunk` that need no draws

    @property
    def row_shapes(self) -> object:
        return self.batch.row_shapes, [values.shape[1:] for values in self.known.values()]

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in (*self.batch.inputs.values(), *self.known.values()))


class Sampler:
    """A chunk's passes are those of each of the `schedules` in turn. If none is sampled, it has the unsampled one."""

    def __init__(
        self, eval_model: EvalModel, schedules: Sequence[Schedule], novelty: NoveltyTables | None, context: Context
    ) -> None:
        self._definition = eval_model.require_prediction()
        self._model = freest_head(eval_model)
        self._schedules = [schedule for schedule in schedules if schedule.sampled]
        self._novelty = novelty
        self._context = context
        self._passes = sum(schedule.passes for schedule in self._schedules)
        self._output_bytes = 4 * (self._passes + 1) * math.prod(eval_model.shape)  # for one input
        banks = [schedule.bank for schedule in self._schedules]
        self._engine = Engine(self._model, banks[0].followed_by(*banks[1:]), context) if banks else None

    def chunks(
        self, data: Dataset, title: str, *, unsampled: bool, thumbnails: bool = False, at_random: int | None = None
    ) -> Iterator[Chunk]:
        """Run all of `data`, or `at_random` of its inputs. `unsampled` asks for a pass without sampling.

        All comes in order, except that texts are batched by length.
        """
        unsampled = unsampled or self._novelty is not None or self._engine is None
        count = at_random or data.size
        size = min(self._context.batch_size, self._most_rows())
        batches = (
            data.shuffled(at_random, size, np.random.default_rng(0)) if at_random else data.batches_by_length(size)
        )
        first = 0
        with self._context.progress.stage(title, count and count * (self._passes + unsampled)) as advance:
            started = (self._started(batch, data, unsampled, thumbnails, advance) for batch in batches)
            for pending in self._gathered(started):
                chunk = self._sampled(pending, first, advance)
                first += len(pending.batch)
                del pending  # or its inputs would be held while the next are gathered
                yield chunk
                del chunk

    @cached_property
    def _unsampled_session(self) -> Session:
        return Session(with_distances(self._model, self._novelty), self._context.device, announce=self._engine is None)

    def _most_rows(self) -> int:
        """A chunk has enough rows to pay for each draw's session, unless their outputs would take too much memory."""
        thinned = [len(each.bank) / each.passes for each in self._schedules if each.method is Method.INDEPENDENT]
        room = min(max(_OUTPUT_BYTES, 4 * self._model.nbytes), _CHUNK_BYTES)
        return max(min(int(_CHUNK_ROWS * max(thinned, default=1)), room // self._output_bytes), 1)

    def _started(self, batch: Batch, data: Dataset, unsampled: bool, thumbnails: bool, advance: Advance) -> _Pending:
        known = {"thumbnails": make_thumbnails(batch, data)} if thumbnails and data.images else {}
        if unsampled:
            outputs = self._unsampled_session.run_rows(batch.inputs).values()
            for name, values in zip(("unsampled", "distances"), outputs, strict=False):
                known[name] = require_finite(values, batch.names)
            advance(len(batch))
        started = self._engine.start(batch.inputs) if self._engine else {}
        return _Pending(replace(batch, inputs=started, padding=None), known)

    def _gathered(self, started: Iterable[_Pending]) -> Iterator[_Pending]:
        """Join batches until a chunk is full or the shape of the inputs changes."""
        most_rows = self._most_rows()
        held: list[_Pending] = []
        rows = 0
        size = 0
        for pending in started:
            full = size >= _CHUNK_BYTES or rows + len(pending.batch) > most_rows
            if held and (full or pending.row_shapes != held[0].row_shapes):
                yield _take_all(held)
                rows = 0
                size = 0
            held.append(pending)
            rows += len(pending.batch)
            size += len(pending.batch) * self._output_bytes + pending.nbytes
        if held:
            yield _take_all(held)

    def _sampled(self, pending: _Pending, first: int, advance: Advance) -> Chunk:
        batch = pending.batch
        parts = []
        earlier_draws = 0
        for schedule in self._schedules:
            assert self._engine is not None
            draws = earlier_draws + schedule.table(first, len(batch))
            parts.append(require_finite(self._engine.run(batch.inputs, draws, advance, schedule.int8), batch.names))
            earlier_draws += len(schedule.bank)
        parts = parts or [pending.known["unsampled"][:, None]]
        outputs = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)
        labels = None if batch.labels is None else self._definition.labels_for(outputs, batch.labels)
        return Chunk(first, outputs, labels, names=batch.names, **pending.known)


def _take_all(held: list[_Pending]) -> _Pending:
    """Join the pieces and empty the list, so that their memory is freed before the passes run."""
    known = {name: np.concatenate([each.known[name] for each in held]) for name in held[0].known}
    whole = _Pending(joined([each.batch for each in held]), known)
    held.clear()
    return whole
