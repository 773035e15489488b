"""Running a model on the CPU or CUDA, with input buffers that are reused from run to run."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import onnxruntime as ort

from lrx.core.errors import LrxError
from lrx.core.tensors import Array, Feeds
from lrx.graph.batch_axes import batch_axis, batch_dim
from lrx.graph.model import Model
from lrx.runtime.devices import CPU, SILENT, Device
from lrx.runtime.ort_setup import explaining_errors, open_session, report_cpu_nodes, session_options

_KEPT_SHAPES = 8  # how many input shapes keep their buffers; texts of every length would otherwise fill the device
_ORDINARY_RUN = -1  # the gpu_graph_id that neither captures nor replays
_NOT_REPLAYABLE = {"If", "Loop", "Scan", "NonZero", "Unique", "Compress", "NonMaxSuppression"}


@dataclass
class _Buffers:
    """The device buffers for one set of input shapes. A CUDA graph replays on exactly these addresses."""

    binding: ort.IOBinding
    inputs: dict[str, ort.OrtValue]
    graph_id: int
    outputs: list[ort.OrtValue] | None = None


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
        self.device = device
        self._inputs = model.inputs
        self._fixed_batch = model.fixed_batch
        self._output_names = [spec.name for spec in model.outputs]
        batch = batch_dim(model.input_declarations)
        self._declared_axes = {value.name: batch_axis(value, batch) for value in model.proto.graph.output}
        self._buffers: dict[tuple[tuple[int, ...], ...], _Buffers] = {}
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
        return self._execute(self._upload(feeds))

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

    def run_passes(self, feeds: Mapping[str, Array], name: str, values: list[Array]) -> Iterator[Feeds]:
        """Run one batch once for each value of the input `name`. The other inputs are uploaded only once."""
        rows = len(values[0])
        run_size = self._run_size(rows)
        buffers = self._upload({key: _padded(x, run_size) for key, x in {**feeds, name: values[0]}.items()})
        for value in values:
            buffers.inputs[name].update_inplace(np.ascontiguousarray(_padded(value, run_size)))
            yield {key: output[:rows] for key, output in self._execute(buffers).items()}

    def staged(self, feeds: Mapping[str, Array]) -> Callable[[], object]:
        """A function that runs on `feeds` with no copy to or from the device, for timing the arithmetic alone."""
        return partial(self._compute, self._upload(feeds))

    def _run_size(self, rows: int) -> int:
        """The batch size at which to run `rows` inputs."""
        self._largest_batch = max(self._largest_batch, rows)
        return self._fixed_batch or (self._largest_batch if self.device.accelerated else rows)

    def _batch_axis(self, name: str, output: Array, run_size: int) -> int | None:
        """An axis of `output` as long as the batch. The declared batch axis wins, as another may match by chance."""
        fitting = [axis for axis, size in enumerate(output.shape) if size == run_size]
        return self._declared_axes[name] if self._declared_axes[name] in fitting else next(iter(fitting), None)

    def _upload(self, feeds: Mapping[str, Array]) -> _Buffers:
        arrays = self._validated(feeds)
        shapes = tuple(array.shape for array in arrays.values())
        with explaining_errors("run"):
            buffers = self._buffers.get(shapes) or self._allocate(arrays, shapes)
            for name, array in arrays.items():
                buffers.inputs[name].update_inplace(array)
        return buffers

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

    def _allocate(self, arrays: Feeds, shapes: tuple[tuple[int, ...], ...]) -> _Buffers:
        kept = len(self._buffers) < _KEPT_SHAPES
        buffers = _Buffers(
            self._session.io_binding(), {}, len(self._buffers) if kept and self._replay else _ORDINARY_RUN
        )
        for name, array in arrays.items():
            where = (self.device.kind, self.device.index)
            buffers.inputs[name] = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, array.dtype.type, *where)
            buffers.binding.bind_ortvalue_input(name, buffers.inputs[name])
        if kept:
            self._buffers[shapes] = buffers
        return buffers

    def _execute(self, buffers: _Buffers) -> Feeds:
        self._compute(buffers)
        return dict(zip(self._output_names, buffers.binding.copy_outputs_to_cpu(), strict=True))

    def _compute(self, buffers: _Buffers) -> None:
        with explaining_errors("run"):
            if buffers.outputs is None:  # ONNX Runtime allocates them, so their shapes need not be known
                for name in self._output_names:
                    buffers.binding.bind_output(name, self.device.kind, self.device.index)
            options = ort.RunOptions()
            options.log_severity_level = SILENT
            options.add_run_config_entry("gpu_graph_id", str(buffers.graph_id if buffers.outputs else _ORDINARY_RUN))
            buffers.binding.synchronize_inputs()
            self._session.run_with_iobinding(buffers.binding, options)
            buffers.binding.synchronize_outputs()
            if buffers.outputs is None and buffers.graph_id != _ORDINARY_RUN:
                buffers.outputs = buffers.binding.get_outputs()
                for name, value in zip(self._output_names, buffers.outputs, strict=True):
                    buffers.binding.bind_ortvalue_output(name, value)


def _padded(array: Array, rows: int) -> Array:
    """Pad `array` by repeating its last row, because zeros might not be a valid input."""
    return array if len(array) == rows else np.concatenate([array, np.repeat(array[-1:], rows - len(array), axis=0)])


def _joined(parts: list[Array], axis: int | None, rows: int) -> Array:
    """Join one output of several runs, and drop the padding. With no batch axis, join them along the first axis."""
    if axis is None:
        return parts[0] if len(parts) == 1 else np.concatenate([np.atleast_1d(part) for part in parts])
    whole = parts[0] if len(parts) == 1 else np.concatenate(parts, axis)
    return whole[(slice(None),) * axis + (slice(rows),)]
