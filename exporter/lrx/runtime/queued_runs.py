"""Many runs that are handed to the device without waiting for any of them."""

from collections.abc import Callable

import numpy as np
import onnxruntime as ort

from lrx.core.tensors import Array, Feeds
from lrx.runtime.devices import Device
from lrx.runtime.ort_setup import run_options


def run_queued(
    session: ort.InferenceSession,
    device: Device,
    fixed: Feeds,
    indices: Feeds,
    like: Array,
    after_run: Callable[[], None],
) -> Array:
    """[runs, ...]: the model's one output, which is shaped `like` this, for each row of `indices`.

    All inputs are uploaded once. Each run reads its indices and writes its output at another offset on the device, so
    there is a single wait and a single copy to the host. The runs of one session share a stream, which orders them.
    """
    place = (device.kind, device.index)
    binding = session.io_binding()
    for name, array in fixed.items():
        binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(array, *place))
    table = np.ascontiguousarray(np.hstack(list(indices.values())), np.int64)
    uploaded = ort.OrtValue.ortvalue_from_numpy(table, *place)
    outputs = ort.OrtValue.ortvalue_from_shape_and_type((len(table), *like.shape), like.dtype.type, *place)
    output_name = session.get_outputs()[0].name
    options = run_options(disable_synchronize_execution_providers=1)
    address = uploaded.data_ptr()
    try:
        for run in range(len(table)):
            for name, rows in indices.items():
                binding.bind_input(name, *place, np.int64, rows.shape[1:], address)
                address += table.itemsize * rows.shape[1]
            binding.bind_output(
                output_name, *place, like.dtype.type, like.shape, outputs.data_ptr() + run * like.nbytes
            )
            session.run_with_iobinding(binding, options)
            after_run()
    finally:  # the buffers must outlive the runs
        binding.synchronize_outputs()
    return np.asarray(outputs.numpy())
