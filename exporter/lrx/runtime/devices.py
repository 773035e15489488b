"""Choosing the device on which models run, and testing that CUDA works."""

import contextlib
import ctypes
import io
import re
import sys
from dataclasses import dataclass, replace
from functools import cache
from importlib import metadata
from typing import Self

import numpy as np
import onnx.parser
import onnxruntime as ort

from lrx.core.errors import LrxError, first_line
from lrx.core.progress import note
from lrx.graph.model import Model
from lrx.graph.shape_inference import computes_in_float16

CUDA_PROVIDER = "CUDAExecutionProvider"
CPU_PROVIDER = "CPUExecutionProvider"
SILENT = 4  # fatal messages only: failures reach us as exceptions
Provider = tuple[str, dict[str, str]]

# A convolution and a product, so that cuDNN and cuBLAS must both load.
_TEST_MODEL = """<ir_version: 9, opset_import: ["": 18]>
test (float[1, 1, 2, 2] x) => (float[1, 1, 2, 2] y) <float[1, 1, 1, 1] w = {2}> { c = Conv(x, w) y = MatMul(c, x) }"""


@dataclass(frozen=True)
class Device:
    kind: str = "cpu"  # or "cuda"
    index: int = 0
    tensor_cores: bool = False
    channels_last: bool = False

    def __str__(self) -> str:
        return f"cuda:{self.index} (TF32 {'on' if self.tensor_cores else 'off'})" if self.kind == "cuda" else "cpu"

    def suited_to(self, model: Model) -> Self:
        """With the tensor cores on if the model computes in float16.

        ONNX Runtime bars float16 convolutions from them unless TF32 is on too, which would change float32 results.
        """
        return replace(self, tensor_cores=self.accelerated and computes_in_float16(model))

    @property
    def accelerated(self) -> bool:
        """Whether the device is fastest with unchanging shapes, large batches and data that stays on it."""
        return self.kind == "cuda"

    def providers(self, *, capture: bool = False) -> list[Provider]:
        if self.kind == "cpu":
            return [(CPU_PROVIDER, {})]
        numbers = {"device_id": self.index, "use_tf32": self.tensor_cores, "enable_cuda_graph": capture}
        numbers |= dict.fromkeys(("prefer_nhwc", "fuse_conv_bias") if self.channels_last else (), True)
        options = {name: str(int(number)) for name, number in numbers.items()}
        return [(CUDA_PROVIDER, options | {"cudnn_conv_algo_search": "HEURISTIC"}), (CPU_PROVIDER, {})]


CPU = Device()


def choose_device(request: str) -> Device:
    """The device for `auto`, `cpu`, `cuda` or `cuda:N`. Only `auto` falls back to the CPU."""
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", request.lower())
    if not match:
        raise LrxError(f"--device {request}: expected auto, cpu, cuda or cuda:N.")
    if match[0] == "cpu":
        return CPU
    gpu = Device("cuda", int(match[1] or 0))
    problem = cuda_problem(gpu)
    if match[0] == "auto":
        note(f"Running on the CPU: {problem}." if problem else f"Running on {gpu}.")
    elif problem:
        raise LrxError(f"--device {request}: {problem}. Use --device cpu, or see docs/gpu.md.")
    return CPU if problem else gpu


@cache
def cuda_problem(gpu: Device) -> str | None:
    """Why `gpu` cannot be used, or None. ONNX Runtime lists CUDA even without a GPU, so a model is run."""
    if CUDA_PROVIDER not in ort.get_available_providers():
        if _installed("onnxruntime") and _installed("onnxruntime-gpu"):
            return "onnxruntime is installed over onnxruntime-gpu; uninstall both, then install onnxruntime-gpu"
        return "this build of ONNX Runtime has no CUDA support"
    if not _driver_present():
        return "no NVIDIA driver was found"
    ort.set_default_logger_severity(SILENT)
    options = ort.SessionOptions()
    options.log_severity_level = SILENT
    with contextlib.redirect_stdout(io.StringIO()) as complaints:  # preload_dlls prints its failures
        ort.preload_dlls()
    try:
        test_model = onnx.parser.parse_model(_TEST_MODEL).SerializeToString()
        session = ort.InferenceSession(test_model, options, gpu.providers(), enable_fallback=0)
        session.run(None, {"x": np.ones((1, 1, 2, 2), np.float32)})
    except Exception as error:  # ONNX Runtime's errors share no base class
        return f"CUDA does not start ({first_line(error)})"
    if CUDA_PROVIDER in session.get_providers():
        return None
    return f"CUDA does not start ({complaints.getvalue().partition(chr(10))[0] or 'its libraries did not load'})"


def _driver_present() -> bool:
    """This is checked first, because loading the CUDA libraries takes seconds."""
    try:
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    return True


def _installed(name: str) -> bool:
    return any(True for _ in metadata.distributions(name=name))
