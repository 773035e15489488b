"""Creating ONNX Runtime's sessions: their options, their weights, and the errors that they raise."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnxruntime as ort

from lrx.core.cpus import usable_cpus
from lrx.core.errors import LrxError, first_line, memory_failure
from lrx.core.progress import note
from lrx.core.tensors import Array
from lrx.graph.model import OWN_PREFIX, Model, copied, set_external_data
from lrx.runtime.devices import CPU, CPU_PROVIDER, CUDA_PROVIDER, SILENT, Device

_SPIN_MICROSECONDS = 100  # bridges the gap between two nodes; a longer wait takes the core from another job


def load_error(path: Path) -> str | None:
    """ONNX Runtime's reason for refusing the file, or None if it loads."""
    options = session_options(optimize=False)
    options.add_session_config_entry("session.load_model_format", "ONNX")
    try:
        ort.InferenceSession(path, options, CPU.providers(), enable_fallback=0)
    except Exception as error:
        if exhausted := memory_failure(error):
            raise exhausted from error
        return first_line(error)
    return None


def session_options(optimize: bool, spin: bool = False) -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.log_severity_level = SILENT
    if "ORT_INTRA_OP_NUM_THREADS" not in os.environ:  # by default, a thread is pinned to every core of the machine
        options.intra_op_num_threads = usable_cpus(physical=True)
    options.add_session_config_entry("session.intra_op.spin_duration_us", str(_SPIN_MICROSECONDS))
    options.add_session_config_entry("session.force_spinning_stop", str(int(not spin)))
    if not optimize:
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.disable_prepacking", "1")
    return options


def run_options(**entries: int) -> ort.RunOptions:
    options = ort.RunOptions()
    options.log_severity_level = SILENT
    for key, value in entries.items():
        options.add_run_config_entry(key, str(value))
    return options


def open_session(model: Model, device: Device, options: ort.SessionOptions, *, capture: bool) -> ort.InferenceSession:
    """Load `model` on `device`. Its large weights are handed over as side files held in memory."""
    if device.kind == "cuda":
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    proto = copied(model.proto)
    files: list[str] = []
    buffers: list[Array] = []
    for tensor in proto.graph.initializer:
        if tensor.name in model.blobs:  # numbered, because ONNX Runtime reads a location as a path
            files.append(f"weights{len(files)}")
            buffers.append(model.blobs[tensor.name])
            set_external_data(tensor, files[-1], buffers[-1].nbytes)
    with explaining_errors("load"):
        if files:
            options.add_external_initializers_from_files_in_memory(files, buffers, [b.nbytes for b in buffers])
        providers = device.providers(capture=capture)
        session = ort.InferenceSession(proto.SerializeToString(), options, providers, enable_fallback=0)
    if device.kind == "cuda" and CUDA_PROVIDER not in session.get_providers():
        raise LrxError(f"{device}: ONNX Runtime put the model on the CPU instead.")
    return session


def report_cpu_nodes(session: ort.InferenceSession) -> None:
    """Tell the user which nodes run on the CPU. lrx's own are left out, as they only compute shapes there."""
    parts = [part for part in session.get_provider_graph_assignment_info() if part.ep_name == CPU_PROVIDER]
    nodes = (node for part in parts for node in part.get_nodes() if not node.name.startswith(OWN_PREFIX))
    if counts := Counter(node.op_type for node in nodes):
        note("These nodes run on the CPU: " + ", ".join(f"{count} {op}" for op, count in counts.most_common()) + ".")


@contextmanager
def explaining_errors(verb: str) -> Iterator[None]:
    """Turn any error of the block into an LrxError saying that ONNX Runtime cannot `verb` the model."""
    try:
        yield
    except Exception as error:  # ONNX Runtime's errors share no base class
        problem = LrxError(f"ONNX Runtime cannot {verb} the model: {first_line(error)}")
        raise memory_failure(error) or problem from error
