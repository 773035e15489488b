"""Running a model on the CPU or CUDA."""

from collections.abc import Callable, Mapping

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.progress import note
from lrx.core.tensors import Array, Feeds
from lrx.graph.batch_axes import batch_axis, batch_dim
from lrx.graph.model import Model
from lrx.runtime.buffers import ORDINARY_RUN, Buffers
from lrx.runtime.devices import CPU, Device
from lrx.runtime.ort_setup import explaining_errors, open_session, report_cpu_nodes, run_options, session_options
from lrx.runtime.queued_runs import run_queued
from lrx.runtime.tolerance import same_on

_REPLAYED_SHAPES = 8  # each keeps its buffers on the device
_NOT_REPLAYABLE = {"If", "Loop", "Scan", "NonZero", "Unique", "Compress", "NonMaxSuppression"}

Shapes = tuple[tuple[int, ...], ...]


class Session:
    """A model loaded on a device.

    `announce` tells the user which nodes CUDA leaves to the CPU. `spin` keeps the threads awake between runs, which
    is faster only when nothing else needs the cores.

    `capture` replays the runs as CUDA graphs where the model allows. While ONNX Runtime captures, a CUDA call from any
    other thread fails, so do not use it while the user's data loader may be running.
    """

    def __init__(
        self,
        model: Model,
        device: Device = CPU,
        *,
        announce: bool = False,
        capture: bool = False,
        optimize: bool = True,
        spin: bool = False,
    ) -> None:
        self.device = device = device.suited_to(model)
        self._inputs = model.inputs
        self._fixed_batch = model.fixed_batch
        self._output_names = [spec.name for spec in model.outputs]
        batch = batch_dim(model.input_declarations)
        self._declared_axes = {value.name: batch_axis(value, batch) for value in model.proto.graph.output}
        self._replayed: dict[Shapes, Buffers] = {}
        self._queues = device.accelerated
        self._queued_outputs: dict[Shapes, Array] = {}  # an example for each shape of the inputs that was checked
        self._largest_batch = 0
        self._replay = capture and device.accelerated
        self._replay &= not any(node.op_type in _NOT_REPLAYABLE for node in model.proto.graph.node)
        try:
            self._session = open_session(model, device, session_options(optimize, spin), capture=self._replay)
        except LrxError:
            if not self._replay:
                raise
            self._replay = False  # ONNX Runtime refuses to capture a graph that copies to or from the host
            self._session = open_session(model, device, session_options(optimize, spin), capture=False)
        if announce and device.kind == "cuda":
            report_cpu_nodes(self._session)

    def run(self, feeds: Mapping[str, Array]) -> Feeds:
        """Run once. Feeds that the model does not take are ignored; later runs do not overwrite the outputs."""
        arrays = self._validated(feeds)
        with explaining_errors("run"):
            if not self._replay:  # the outputs are copied, or they would keep all the session's memory in use
                outputs = self._session.run(None, arrays, run_options())
                return {name: output.copy() for name, output in zip(self._output_names, outputs, strict=True)}
            buffers = self._buffers_to_replay(arrays)
            buffers.upload(arrays)
            buffers.compute()
            return buffers.download()

    def run_rows(self, feeds: Mapping[str, Array]) -> Feeds:
        """Run a batch of any size, on a model whose inputs and first output have the batch first.

        The batch is cut and padded to the model's fixed size. On a GPU a short batch is padded to the largest so far,
        since every new shape costs another cuDNN search. A further output may have the batch anywhere, or nowhere.
        """
        rows = len(feeds[self._inputs[0].name])
        run_size = self._run_size(rows)
        parts = [
            self.run(
                {spec.name: _padded(feeds[spec.name][start : start + run_size], run_size) for spec in self._inputs}
            )
            for start in range(0, rows, run_size)
        ]
        first = self._output_names[0]
        if self._batch_axis(first, parts[0][first], run_size) != 0:
            shape = list(parts[0][first].shape)
            raise LrxError(f"The output {first} has shape {shape} for {run_size} inputs: the batch is not first.")
        return {
            name: _joined([part[name] for part in parts], self._batch_axis(name, parts[0][name], run_size), rows)
            for name in self._output_names
        }

    def run_indexed(self, fixed: Feeds, indices: Feeds, after_run: Callable[[], None] = lambda: None) -> Array:
        """[runs, ...]: the one output for each row of the int64 `indices` [runs, n], by which the model picks inputs.

        On a GPU the runs are queued. The first time, the last of them is checked against an ordinary run.
        """

        def ordinary(run: int) -> Array:
            (output,) = self.run(fixed | {name: rows[run] for name, rows in indices.items()}).values()
            return output

        if self._queues:
            shapes = tuple(array.shape[1:] for array in (fixed | indices).values())
            checked = shapes in self._queued_outputs
            like = self._queued_outputs[shapes] if checked else ordinary(-1)
            arrays = self._validated(fixed | {name: rows[0] for name, rows in indices.items()})
            with explaining_errors("run"):
                uploads = {name: array for name, array in arrays.items() if name not in indices}
                outputs = run_queued(self._session, self.device, uploads, indices, like, after_run)
            if checked or same_on(self.device, outputs[-1], like):
                self._queued_outputs[shapes] = like
                return outputs
            note(f"Queued runs gave other results on {self.device}, so lrx waits for each run instead.")
            self._queues = False
        parts = []
        for run in range(len(next(iter(indices.values())))):
            parts.append(ordinary(run))
            after_run()
        return np.stack(parts)

    def staged(self, feeds: Mapping[str, Array]) -> Callable[[], object]:
        """A function that runs on `feeds` with no copy to or from the device, for timing the arithmetic alone."""
        arrays = self._validated(feeds)
        with explaining_errors("run"):
            buffers = Buffers(self._session, self.device, arrays, ORDINARY_RUN)
            buffers.upload(arrays)
        return explaining_errors("run")(buffers.compute)

    def _run_size(self, rows: int) -> int:
        """The batch size at which to run `rows` inputs."""
        self._largest_batch = max(self._largest_batch, rows)
        return self._fixed_batch or (self._largest_batch if self.device.accelerated else rows)

    def _batch_axis(self, name: str, output: Array, run_size: int) -> int | None:
        """An axis of `output` as long as the batch. The declared batch axis wins, as another may match by chance."""
        fitting = [axis for axis, size in enumerate(output.shape) if size == run_size]
        return self._declared_axes[name] if self._declared_axes[name] in fitting else next(iter(fitting), None)

    def _validated(self, feeds: Mapping[str, Array]) -> Feeds:
        for spec in self._inputs:
            if spec.name not in feeds:
                raise LrxError(f"The model needs the input {spec}, which the data does not have.")
            shape = feeds[spec.name].shape
            if spec.shape is not None and (
                len(shape) != len(spec.shape) or any(n not in (None, m) for n, m in zip(spec.shape, shape, strict=True))
            ):
                raise LrxError(f"The model takes {spec}, but the data has shape {list(shape)}.")
        return {spec.name: np.asarray(feeds[spec.name], spec.dtype, order="C") for spec in self._inputs}

    def _buffers_to_replay(self, arrays: Feeds) -> Buffers:
        shapes = tuple(array.shape for array in arrays.values())
        if shapes not in self._replayed and len(self._replayed) < _REPLAYED_SHAPES:
            self._replayed[shapes] = Buffers(self._session, self.device, arrays, len(self._replayed))
        return self._replayed.get(shapes) or Buffers(self._session, self.device, arrays, ORDINARY_RUN)


def _padded(array: Array, rows: int) -> Array:
    """Pad `array` by repeating its last row, because zeros might not be a valid input."""
    return array if len(array) == rows else np.concatenate([array, np.repeat(array[-1:], rows - len(array), axis=0)])


def _joined(parts: list[Array], axis: int | None, rows: int) -> Array:
    """Join one output of several runs, and drop the padding. With no batch axis, join them along the first axis."""
    if axis is None:
        return parts[0] if len(parts) == 1 else np.concatenate([np.atleast_1d(part) for part in parts])
    whole = parts[0] if len(parts) == 1 else np.concatenate(parts, axis)
    return whole[(slice(None),) * axis + (slice(rows),)]
