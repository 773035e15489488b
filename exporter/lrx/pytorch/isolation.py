"""Isolating an export from the caller's process: exports take turns, and the libraries' messages are muted.

Streams, warnings filters and logging belong to the whole process. What is put in their place here drops only what the
exporting thread says, so the caller's other threads are heard as before.
"""

import gc
import logging
import sys
import threading
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

_ONE_AT_A_TIME = threading.RLock()  # PyTorch's exporters keep their state in globals


@contextmanager
def isolated() -> Iterator[None]:
    """Wait for any other export to end, then run without warnings, other libraries' log records or standard output.

    Progress can still be drawn on standard error.
    """
    with (
        _ONE_AT_A_TIME,
        _collector_paused(),
        _no_warnings(),
        _no_log_records(),
        _muted(sys.stdout) as stdout,
        redirect_stdout(stdout),
    ):
        yield


@contextmanager
def muted_stderr() -> Iterator[None]:
    """No standard error either: a failing exporter dumps its whole graph there."""
    with _muted(sys.stderr) as stderr, redirect_stderr(stderr):
        yield


class _MutedStream:
    """A stream that ignores one thread. A library that keeps hold of it can write to it once `thread` is cleared."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.thread: int | None = threading.get_ident()

    def write(self, text: str) -> int:
        return len(text) if threading.get_ident() == self.thread else self._stream.write(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def _muted(stream: TextIO | None) -> Iterator[Any]:
    if stream is None:  # a program without a console
        yield None
        return
    muted = _MutedStream(stream)
    try:
        yield muted
    finally:
        muted.thread = None


@contextmanager
def _no_warnings() -> Iterator[None]:
    """A filter matches by issubclass, so a category can decide by thread."""
    thread = threading.get_ident()

    class ByThread(type):
        def __subclasscheck__(cls, _: type) -> bool:
            return threading.get_ident() == thread

    class FromThisThread(Warning, metaclass=ByThread): ...

    with warnings.catch_warnings(action="ignore", category=FromThisThread):
        yield


@contextmanager
def _no_log_records() -> Iterator[None]:
    thread = threading.get_ident()
    original = logging.getLogRecordFactory()

    def make_record(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = original(*args, **kwargs)
        if threading.get_ident() == thread and record.name != "lrx":
            record.levelno = logging.NOTSET - 1  # below the level of every handler
        return record

    logging.setLogRecordFactory(make_record)
    try:
        yield
    finally:
        logging.setLogRecordFactory(original)


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Importing PyTorch and exporting allocate objects by the million, and each collection walks them all again."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
