"""Sampling a data set, a bounded chunk at a time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from lrx.core.progress import Advance, stage
from lrx.core.tasks import Task
from lrx.core.tensors import Array, Feeds
from lrx.data.batch import Batch, joined
from lrx.data.dataset import Dataset
from lrx.evaluate.eval_model import EvalModel, require_finite
from lrx.graph.editor import GraphEditor
from lrx.mcbn.bank import Bank
from lrx.mcbn.draws import Method, Schedule
from lrx.mcbn.engine import Engine
from lrx.passes.summary import Summary, declare_results, summarise
from lrx.runtime.devices import Device
from lrx.runtime.session import Session

_CHUNK_BYTES = 2**28  # of inputs and outputs held while the draws go by
_OUTPUT_BYTES = 2**25  # of the outputs among them, unless the model is so large that its sessions need more rows
_CHUNK_ROWS = 2048  # for each draw: enough to make its session's cost vanish
_SUMMARY_NUMBERS = 2**18
_THUMBNAIL = 96  # pixels, at least


@dataclass(frozen=True, eq=False)
class Chunk:
    first: int  # the number of its first input
    outputs: Array  # [N, passes, ...]
    plain: Array | None  # [N, ...], without sampling
    labels: Array | None
    names: tuple[str, ...]
    pictures: Array | None  # [N, height, width, channels], small copies of the inputs as they were fed


class Sampler:
    def __init__(self, eval_model: EvalModel, schedule: Schedule, device: Device, batch_size: int) -> None:
        self.eval_model, self.schedule, self._batch_size = eval_model, schedule, batch_size
        # The running statistics ride along as one more draw, which gives the unsampled model.
        bank = schedule.bank.followed_by(Bank.running(schedule.bank.norms))
        self._engine = Engine(eval_model.model, bank, device, batch_size)

    def chunks(
        self, data: Dataset, title: str, *, plain: bool, pictures: bool = False, at_random: int | None = None
    ) -> Iterator[Chunk]:
        """All of `data` in order, or so many of its inputs `at_random`."""
        count = at_random or data.size
        size = min(self._batch_size, self._most_rows())
        batches = data.shuffled(at_random, size, np.random.default_rng(0)) if at_random else data.batches(size)
        first = 0
        with stage(title, count and count * (self.schedule.passes + plain)) as advance:
            for batch in self._gathered(batches, data, pictures and data.images):
                chunk = self._sampled(batch, first, plain, advance)
                first += len(batch)
                del batch  # or its inputs would be held while the next are gathered
                yield chunk
                del chunk

    def _most_rows(self) -> int:
        """In a chunk: enough for each draw's session, unless their outputs would take too much memory."""
        passes = self.schedule.passes
        spread = len(self.schedule.bank) / passes if self.schedule.method is Method.INDEPENDENT else 1
        room = min(max(_OUTPUT_BYTES, 4 * self.eval_model.model.nbytes), _CHUNK_BYTES)
        return max(min(int(_CHUNK_ROWS * spread), room // (4 * (passes + 1) * math.prod(self.eval_model.shape))), 1)

    def _sampled(self, batch: Batch, first: int, plain: bool, advance: Advance) -> Chunk:
        state = dict(batch.inputs)
        pictures, passes = state.pop("", None), self.schedule.passes
        draws = self.schedule.table(first, len(batch))
        if plain:
            draws = np.hstack([draws, np.full((len(batch), 1), len(self.schedule.bank))])
        outputs = require_finite(self._engine.run(state, draws, advance), batch.names)
        unsampled = outputs[:, passes].copy() if plain else None
        return Chunk(first, outputs[:, :passes], unsampled, batch.labels, batch.names, pictures)

    def _gathered(self, batches: Iterable[Batch], data: Dataset, pictures: bool) -> Iterator[Batch]:
        """Chunks of what the engine needs. Thumbnails travel among the inputs, under a name that no tensor has."""
        output_bytes = 4 * (self.schedule.passes + 1) * math.prod(self.eval_model.shape)
        most_rows = self._most_rows()
        held: list[Batch] = []
        rows = size = 0
        for batch in batches:
            state = self._engine.start(batch.inputs) | ({"": _thumbnails(batch, data)} if pictures else {})
            batch = replace(batch, inputs=state)
            if held and (
                size >= _CHUNK_BYTES or rows + len(batch) > most_rows or batch.row_shapes != held[0].row_shapes
            ):
                chunk, held, rows, size = joined(held), [], 0, 0
                yield chunk
                del chunk
            held.append(batch)
            rows += len(batch)
            size += len(batch) * output_bytes + sum(values.nbytes for values in state.values())
        if held:
            chunk, held = joined(held), []
            yield chunk


class Summariser:
    """Runs the nodes of `passes.summary`, which a bundle holds too."""

    def __init__(self, summary: Summary) -> None:
        editor = GraphEditor.blank()
        passes = editor.variable("passes", np.float32, [None] * (summary.rank + 1))
        editor.graph.inputs = [passes]
        declare_results(editor, summarise(editor, passes, replace(summary, reject=None)), "batch")
        self._session = Session(editor.finish())
        self._summary = summary

    def __call__(self, outputs: Array) -> Feeds:
        mixing = self._summary.mixing
        numbers = max(0 if mixing is None else len(mixing), outputs.shape[1]) * outputs[0, 0].size  # for one input
        step = max(_SUMMARY_NUMBERS // numbers, 1)
        # Pixels are summarised apart, so a large image can go in strips.
        strips = min(1 + numbers // _SUMMARY_NUMBERS, outputs.shape[3]) if self._by_pixel else 1
        parts = [self._in_strips(outputs[start : start + step], strips) for start in range(0, len(outputs), step)]
        results = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        if self._summary.reject:
            name, most = self._summary.reject
            results["accept"] = per_input(results[name]) <= np.float32(most)
        return results

    @property
    def _by_pixel(self) -> bool:
        return self._summary.task is Task.SEGMENTATION

    def _in_strips(self, outputs: Array, strips: int) -> Feeds:
        if strips == 1:
            return self._session.run({"passes": outputs})
        parts = [self._session.run({"passes": strip}) for strip in np.array_split(outputs, strips, axis=3)]
        return {name: np.concatenate([part[name] for part in parts], axis=3 - outputs.ndim) for name in parts[0]}


def plain_summary(eval_model: EvalModel) -> Summary:
    """The summary of equally weighted passes, with nothing fitted."""
    task = eval_model.task
    assert task is not None
    return Summary(task, max(len(eval_model.shape), 1) + 1 if task in (Task.SEGMENTATION, Task.REGRESSION) else 2)


def unfitted_summary(eval_model: EvalModel, schedule: Schedule) -> Summary:
    """The summary of a schedule's passes, with nothing fitted."""
    summary = plain_summary(eval_model)
    mixed = summary.rank == 2 and summary.task is not Task.REGRESSION  # more samples of every pixel would cost too much
    return replace(summary, mixing=schedule.mixing) if mixed else summary


def pass_counts(passes: int) -> list[int]:
    """1, 2, 4, … and `passes`."""
    return sorted({passes, *(2**power for power in range(passes.bit_length()))})


def per_input(uncertainty: Array) -> Array:
    """One number for each input: the mean over its pixels, labels or outputs."""
    return np.asarray(uncertainty.reshape(len(uncertainty), -1).mean(axis=1))


def _thumbnails(batch: Batch, data: Dataset) -> Array:
    (images,) = batch.inputs.values()
    images = images if data.channels_last else np.moveaxis(images, 1, -1)
    step = max(min(images.shape[1:3]) // _THUMBNAIL, 1)
    return images[:, ::step, ::step].astype(np.float16)
