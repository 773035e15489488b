"""Smaller, faster ONNX models that say how sure they are, without retraining.

Each function below is one command of `lrx`. They load on first use, so that `import lrx` is instant.
"""

import os
import warnings
from importlib import import_module
from typing import TYPE_CHECKING, Any

from lrx.core.errors import LrxError, QualityError
from lrx.core.progress import watching

if TYPE_CHECKING:
    from lrx.api.bench import BenchResult, bench
    from lrx.api.bundle import BundleResult, bundle
    from lrx.api.check import CheckResult, check
    from lrx.api.export import ExportResult, export
    from lrx.api.inspect import InspectResult, inspect
    from lrx.api.record import RecordResult, record
    from lrx.api.rewrite import RewriteResult, rewrite
    from lrx.api.sample import SampleResult, sample
    from lrx.api.sweep import SweepResult, sweep

# Each library reads its setting once, as it loads.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")  # idle threads spin for 2^16 cycles, not 2^28, before they sleep

__all__ = [
    "BenchResult",
    "BundleResult",
    "CheckResult",
    "ExportResult",
    "InspectResult",
    "LrxError",
    "QualityError",
    "RecordResult",
    "RewriteResult",
    "SampleResult",
    "SweepResult",
    "bench",
    "bundle",
    "check",
    "export",
    "inspect",
    "record",
    "rewrite",
    "sample",
    "sweep",
    "watching",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'lrx' has no attribute {name!r}")
    with warnings.catch_warnings():  # NumPy and other libraries add filters of their own as they load
        module = import_module(f"lrx.api.{name.removesuffix('Result').lower()}")
    globals()[name] = getattr(module, name)  # later uses find it there, and leave the filters alone
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
