"""Keeping the libraries' chatter away from the caller's terminal."""

import io
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout


@contextmanager
def quiet() -> Iterator[None]:
    """No warnings, log records or standard output. Progress can still be drawn on standard error."""
    disabled = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()):
            yield
    finally:
        logging.disable(disabled)


@contextmanager
def silent() -> Iterator[None]:
    """No output at all, even from C++: a failing exporter dumps its whole graph."""
    with _discarded(1), _discarded(2), redirect_stderr(io.StringIO()):
        yield


@contextmanager
def _discarded(descriptor: int) -> Iterator[None]:
    original, sink = os.dup(descriptor), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(sink, descriptor)
        yield
    finally:
        os.dup2(original, descriptor)
        os.close(original)
        os.close(sink)
