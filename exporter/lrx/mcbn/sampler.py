"""Running a data set under a schedule's draws, one chunk of bounded size at a time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from lrx.core.progress import Advance
from lrx.core.tensors import Array
from lrx.data.batch import Batch, joined
from lrx.data.dataset import Dataset
from lrx.evaluate.eval_model import EvalModel, require_finite
from lrx.mcbn.bank import Bank
from lrx.mcbn.draws import Method, Schedule
from lrx.mcbn.engine import Engine
from lrx.mcbn.thumbnails import make_thumbnails
from lrx.runtime.context import Context

_CHUNK_BYTES = 2**28  # of inputs and outputs held while the draws go by
_OUTPUT_BYTES = 2**25  # of the outputs among them, unless the model is so large that its sessions need more rows
_CHUNK_ROWS = 2048  # for each draw: enough to make its session's cost vanish


@dataclass(frozen=True, eq=False)
class Chunk:
    first: int  # the number of its first input
    outputs: Array  # [N, passes, ...]
    labels: Array | None
    unsampled: Array | None = None  # [N, ...]: the output under the running statistics
    names: tuple[str, ...] = ()
    thumbnails: Array | None = None  # [N, height, width, channels]


@dataclass(frozen=True, eq=False)
class _Pending:
    """Inputs that wait for their passes."""

    batch: Batch  # its inputs are the tensors that `Engine.start` gave
    thumbnails: Array | None

    @property
    def row_shapes(self) -> object:
        return self.batch.row_shapes, None if self.thumbnails is None else self.thumbnails.shape[1:]

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in (*self.batch.inputs.values(), self.thumbnails) if values is not None)


class Sampler:
    def __init__(self, eval_model: EvalModel, schedule: Schedule, context: Context) -> None:
        self._schedule = schedule
        self._context = context
        self._model_bytes = eval_model.model.nbytes
        self._output_bytes = 4 * (schedule.passes + 1) * math.prod(eval_model.shape)  # for one input
        # The running statistics are added as one more draw, which gives the unsampled model.
        bank = schedule.bank.followed_by(Bank.running(schedule.bank.norms))
        self._engine = Engine(eval_model.head_only(), bank, context)

    def chunks(
        self, data: Dataset, title: str, *, unsampled: bool, thumbnails: bool = False, at_random: int | None = None
    ) -> Iterator[Chunk]:
        """Run all of `data` in order, or `at_random` of its inputs. `unsampled` adds one pass without sampling."""
        count = at_random or data.size
        size = min(self._context.batch_size, self._most_rows())
        batches = data.shuffled(at_random, size, np.random.default_rng(0)) if at_random else data.batches(size)
        started = (self._started(batch, data, thumbnails and data.images) for batch in batches)
        first = 0
        with self._context.progress.stage(title, count and count * (self._schedule.passes + unsampled)) as advance:
            for pending in self._gathered(started):
                chunk = self._sampled(pending, first, unsampled, advance)
                first += len(pending.batch)
                del pending  # or its inputs would be held while the next are gathered
                yield chunk
                del chunk

    def _most_rows(self) -> int:
        """A chunk has enough rows to pay for each draw's session, unless their outputs would take too much memory."""
        schedule = self._schedule
        rows_per_use = len(schedule.bank) / schedule.passes if schedule.method is Method.INDEPENDENT else 1
        room = min(max(_OUTPUT_BYTES, 4 * self._model_bytes), _CHUNK_BYTES)
        return max(min(int(_CHUNK_ROWS * rows_per_use), room // self._output_bytes), 1)

    def _started(self, batch: Batch, data: Dataset, thumbnails: bool) -> _Pending:
        state = self._engine.start(batch.inputs)
        return _Pending(replace(batch, inputs=state), make_thumbnails(batch, data) if thumbnails else None)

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

    def _sampled(self, pending: _Pending, first: int, unsampled: bool, advance: Advance) -> Chunk:
        batch = pending.batch
        passes = self._schedule.passes
        draws = self._schedule.table(first, len(batch))
        if unsampled:
            draws = np.hstack([draws, np.full((len(batch), 1), len(self._schedule.bank))])
        outputs = require_finite(self._engine.run(batch.inputs, draws, advance), batch.names)
        last = outputs[:, passes].copy() if unsampled else None
        return Chunk(first, outputs[:, :passes], batch.labels, last, batch.names, pending.thumbnails)


def _take_all(held: list[_Pending]) -> _Pending:
    """Join the pieces and empty the list, so that their memory is freed before the passes run."""
    thumbnails = [each.thumbnails for each in held if each.thumbnails is not None]
    whole = _Pending(joined([each.batch for each in held]), np.concatenate(thumbnails) if thumbnails else None)
    held.clear()
    return whole
