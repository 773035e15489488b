"""Inputs and outputs that keep their places on the device, for timing and for replaying a CUDA graph."""

import onnxruntime as ort

from lrx.core.tensors import Feeds
from lrx.runtime.devices import Device
from lrx.runtime.ort_setup import run_options

ORDINARY_RUN = -1  # the gpu_graph_id that neither captures nor replays


class Buffers:
    """For one set of input shapes. The CUDA graph of the number `graph_id` replays on exactly these addresses."""

    def __init__(self, session: ort.InferenceSession, device: Device, like: Feeds, graph_id: int) -> None:
        self._session = session
        self._place = (device.kind, device.index)
        self._graph_id = graph_id
        self._binding = session.io_binding()
        self._output_names = [output.name for output in session.get_outputs()]
        self._outputs: list[ort.OrtValue] = []
        self._inputs = {
            name: ort.OrtValue.ortvalue_from_shape_and_type(array.shape, array.dtype.type, *self._place)
            for name, array in like.items()
        }
        for name, value in self._inputs.items():
            self._binding.bind_ortvalue_input(name, value)

    def upload(self, feeds: Feeds) -> None:
        for name, array in feeds.items():
            self._inputs[name].update_inplace(array)
        self._binding.synchronize_inputs()

    def compute(self) -> None:
        if not self._outputs:  # ONNX Runtime allocates them, so their shapes need not be known
            for name in self._output_names:
                self._binding.bind_output(name, *self._place)
        options = run_options(gpu_graph_id=self._graph_id if self._outputs else ORDINARY_RUN)
        self._session.run_with_iobinding(self._binding, options)
        self._binding.synchronize_outputs()
        if not self._outputs and self._graph_id != ORDINARY_RUN:
            self._outputs = self._binding.get_outputs()
            for name, value in zip(self._output_names, self._outputs, strict=True):
                self._binding.bind_ortvalue_output(name, value)

    def download(self) -> Feeds:
        return dict(zip(self._output_names, self._binding.copy_outputs_to_cpu(), strict=True))
