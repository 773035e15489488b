"""One session layer for the CPU and CUDA, on IOBinding with reused buffers."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime as ort

from lrx.core.cpus import usable_cpus
from lrx.core.errors import LrxError, first_line, memory_failure
from lrx.core.progress import note
from lrx.core.tensors import Array, Feeds
from lrx.graph.batch_axes import batch_axis, batch_dim
from lrx.graph.model import OWN_PREFIX, Model, copied, set_external_data
from lrx.runtime.devices import CPU, CPU_PROVIDER, CUDA_PROVIDER, SILENT, Device

_KEPT_SHAPES = 8  # input shapes with buffers of their own; text of every length would otherwise fill the device
_SPIN_MICROSECONDS = 100  # bridges the gap between two nodes; a longer wait takes the core from another job
_ORDINARY_RUN = -1  # the gpu_graph_id that neither captures nor replays
_NOT_REPLAYABLE = {"If", "Loop", "Scan", "NonZero", "Unique", "Compress", "NonMaxSuppression"}


@dataclass
class _Slot:
    """The device buffers for one set of input shapes. A CUDA graph replays on exactly these addresses."""

    binding: ort.IOBinding
    buffers: dict[str, ort.OrtValue]
    graph_id: int
    outputs: list[ort.OrtValue] | None = None


class Session:
    """A model loaded on a device.

    `announce` names the nodes that CUDA leaves to the CPU. `spin` keeps the threads awake between runs, which pays
    only when nothing else needs the cores.

    `capture` replays the runs as CUDA graphs where the model allows. ONNX Runtime captures in CUDA's global mode, in
    which a call from any other thread fails, so it is not for runs beside a reader of the user's data.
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
        self._inputs, self._fixed_batch = model.inputs, model.fixed_batch
        self._names = [spec.name for spec in model.outputs]
        batch = batch_dim(model.input_declarations)
        self._declared_axes = {value.name: batch_axis(value, batch) for value in model.proto.graph.output}
        self._slots: dict[tuple[tuple[int, ...], ...], _Slot] = {}
        self._widest = 0
        self._replay = capture and device.accelerated
        self._replay &= not any(node.op_type in _NOT_REPLAYABLE for node in model.proto.graph.node)
        try:
            self._session = _open(model, device, _options(optimize, spin), capture=self._replay)
        except LrxError:
            if not self._replay:
                raise
            self._replay = False  # ONNX Runtime refuses to capture a graph that copies to or from the host
            self._session = _open(model, device, _options(optimize, spin), capture=False)
        if announce and device.kind == "cuda":
            _report_cpu_nodes(self._session)

    def run(self, feeds: Mapping[str, Array]) -> Feeds:
        """Run once. Feeds that the model does not take are ignored; the outputs are the caller's to keep."""
        return self._execute(self._upload(feeds))

    def run_rows(self, feeds: Mapping[str, Array]) -> Feeds:
        """Run a batch of any size, on a model whose inputs and first output have the batch first.

        The batch is cut and padded to the model's fixed size. On a GPU a short batch is padded to the widest so far,
        since every new shape costs another cuDNN search. A further output may have the batch anywhere, or nowhere.
        """
        rows = len(feeds[self._inputs[0].name])
        width = self._width(rows)
        parts = [
            self.run({spec.name: _padded(feeds[spec.name][start : start + width], width) for spec in self._inputs})
            for start in range(0, rows, width)
        ]
        first = self._names[0]
        if self._batch_axis(first, parts[0][first], width) != 0:
            shape = list(parts[0][first].shape)
            raise LrxError(f"The output {first} has shape {shape} for {width} inputs: the batch is not first.")
        return {
            name: _joined([part[name] for part in parts], self._batch_axis(name, parts[0][name], width), rows)
            for name in self._names
        }

    def run_passes(self, feeds: Mapping[str, Array], name: str, values: list[Array]) -> Iterator[Feeds]:
        """Run one batch once for each value of the input `name`. The other inputs are uploaded only once."""
        rows = len(values[0])
        width = self._width(rows)
        slot = self._upload({key: _padded(x, width) for key, x in {**feeds, name: values[0]}.items()})
        for value in values:
            slot.buffers[name].update_inplace(np.ascontiguousarray(_padded(value, width)))
            yield {key: output[:rows] for key, output in self._execute(slot).items()}

    def staged(self, feeds: Mapping[str, Array]) -> Callable[[], object]:
        """A function that runs on `feeds` with no copy to or from the device, for timing the arithmetic alone."""
        return partial(self._compute, self._upload(feeds))

    def _width(self, rows: int) -> int:
        self._widest = max(self._widest, rows)
        return self._fixed_batch or (self._widest if self.device.accelerated else rows)

    def _batch_axis(self, name: str, output: Array, width: int) -> int | None:
        """The declared one, since another axis may be as long by chance; otherwise the first that is as long."""
        fitting = [axis for axis, size in enumerate(output.shape) if size == width]
        return self._declared_axes[name] if self._declared_axes[name] in fitting else next(iter(fitting), None)

    def _upload(self, feeds: Mapping[str, Array]) -> _Slot:
        arrays = self._validated(feeds)
        shapes = tuple(array.shape for array in arrays.values())
        with _explained("run"):
            slot = self._slots.get(shapes) or self._allocate(arrays, shapes)
            for name, array in arrays.items():
                slot.buffers[name].update_inplace(array)
        return slot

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

    def _allocate(self, arrays: Feeds, shapes: tuple[tuple[int, ...], ...]) -> _Slot:
        kept = len(self._slots) < _KEPT_SHAPES
        slot = _Slot(self._session.io_binding(), {}, len(self._slots) if kept and self._replay else _ORDINARY_RUN)
        for name, array in arrays.items():
            where = (self.device.kind, self.device.index)
            slot.buffers[name] = ort.OrtValue.ortvalue_from_shape_and_type(array.shape, array.dtype.type, *where)
            slot.binding.bind_ortvalue_input(name, slot.buffers[name])
        if kept:
            self._slots[shapes] = slot
        return slot

    def _execute(self, slot: _Slot) -> Feeds:
        self._compute(slot)
        return dict(zip(self._names, slot.binding.copy_outputs_to_cpu(), strict=True))

    def _compute(self, slot: _Slot) -> None:
        with _explained("run"):
            if slot.outputs is None:  # ONNX Runtime allocates them, so their shapes need not be known
                for name in self._names:
                    slot.binding.bind_output(name, self.device.kind, self.device.index)
            options = ort.RunOptions()
            options.log_severity_level = SILENT
            options.add_run_config_entry("gpu_graph_id", str(slot.graph_id if slot.outputs else _ORDINARY_RUN))
            slot.binding.synchronize_inputs()
            self._session.run_with_iobinding(slot.binding, options)
            slot.binding.synchronize_outputs()
            if slot.outputs is None and slot.graph_id != _ORDINARY_RUN:
                slot.outputs = slot.binding.get_outputs()
                for name, value in zip(self._names, slot.outputs, strict=True):
                    slot.binding.bind_ortvalue_output(name, value)


def load_error(path: Path) -> str | None:
    """What ONNX Runtime says against the file, or None if it loads."""
    options = _options(optimize=False)
    options.add_session_config_entry("session.load_model_format", "ONNX")
    try:
        ort.InferenceSession(path, options, CPU.providers(), enable_fallback=0)
    except Exception as error:
        if exhausted := memory_failure(error):
            raise exhausted from error
        return first_line(error)
    return None


def _options(optimize: bool, spin: bool = False) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.log_severity_level = SILENT
    if "ORT_INTRA_OP_NUM_THREADS" not in os.environ:  # left alone, it pins a thread to every core of the machine
        options.intra_op_num_threads = usable_cpus(physical=True)
    options.add_session_config_entry("session.intra_op.spin_duration_us", str(_SPIN_MICROSECONDS))
    options.add_session_config_entry("session.force_spinning_stop", str(int(not spin)))
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
    return options


def _open(model: Model, device: Device, options: ort.SessionOptions, *, capture: bool) -> ort.InferenceSession:
    if device.kind == "cuda":
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    proto, files, buffers = copied(model.proto), list[str](), list[Array]()
    for tensor in proto.graph.initializer:
        if tensor.name in model.blobs:  # numbered, because ONNX Runtime reads a location as a path
            files.append(f"weights{len(files)}")
            buffers.append(model.blobs[tensor.name])
            set_external_data(tensor, files[-1], buffers[-1].nbytes)
    with _explained("load"):
        if files:
            options.add_external_initializers_from_files_in_memory(files, buffers, [b.nbytes for b in buffers])
        providers = device.providers(capture=capture)
        session = ort.InferenceSession(proto.SerializeToString(), options, providers, enable_fallback=0)
    if device.kind == "cuda" and CUDA_PROVIDER not in session.get_providers():
        raise LrxError(f"{device}: ONNX Runtime put the model on the CPU instead.")
    return session


def _report_cpu_nodes(session: ort.InferenceSession) -> None:
    """Those of the user's model. The nodes that lrx adds leave only sums on shapes there."""
    parts = [part for part in session.get_provider_graph_assignment_info() if part.ep_name == CPU_PROVIDER]
    nodes = (node for part in parts for node in part.get_nodes() if not node.name.startswith(OWN_PREFIX))
    if counts := Counter(node.op_type for node in nodes):
        note("These nodes run on the CPU: " + ", ".join(f"{count} {op}" for op, count in counts.most_common()) + ".")


@contextmanager
def _explained(verb: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors share no base class
        problem = LrxError(f"ONNX Runtime cannot {verb} the model: {first_line(error)}")
        raise memory_failure(error) or problem from error


def _padded(array: Array, rows: int) -> Array:
    """Repeats of the last row are valid inputs, which zeros need not be."""
    return array if len(array) == rows else np.concatenate([array, np.repeat(array[-1:], rows - len(array), axis=0)])


def _joined(parts: list[Array], axis: int | None, rows: int) -> Array:
    """One output of several runs, without the padding. Without a batch axis, the runs' values follow each other."""
    if axis is None:
        return parts[0] if len(parts) == 1 else np.concatenate([np.atleast_1d(part) for part in parts])
    whole = parts[0] if len(parts) == 1 else np.concatenate(parts, axis)
    return whole[(slice(None),) * axis + (slice(rows),)]
