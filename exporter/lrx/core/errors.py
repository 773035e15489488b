"""The exceptions that stand for a user's mistake, or for a machine that is too small."""

import errno
import re

# How C++, ONNX Runtime, CUDA, PyTorch and protobuf say it.
_NO_MEMORY = re.compile(
    r"bad[_ ]alloc|failed to allocate memory|out of memory|_ALLOC_FAILED|can(no|')t allocate memory|arena alloc failed",
    re.IGNORECASE,
)


class LrxError(Exception):
    """Bad input or environment. The message gives the subject, what was found and the way out."""


class QualityError(LrxError):
    """The result was made and measured, but is too poor to be written."""


class OutOfMemoryError(LrxError, MemoryError):
    """The job needs more memory than there is, which says nothing against the model or the data."""


def memory_failure(error: BaseException | None) -> OutOfMemoryError | None:
    """The error to report if `error`, or one that caused it, is some library's way of running out of memory."""
    while error is not None and not isinstance(error, OutOfMemoryError):
        if isinstance(error, OSError):  # whose text, like that of our own errors, may quote the user's
            exhausted = error.errno == errno.ENOMEM
        else:
            exhausted = not isinstance(error, LrxError) and bool(_NO_MEMORY.search(str(error)))
        if exhausted or isinstance(error, MemoryError):
            detail = f" ({first_line(error)})" if str(error) else ""
            return OutOfMemoryError(
                f"Out of memory{detail}. Lower --batch-size, use --limit, or run on a machine with more memory."
            )
        error = error.__cause__
    return error


def first_line(error: BaseException) -> str:
    """A library's complaint, cut to fit inside one of our messages."""
    lines = str(error).strip().splitlines()
    return lines[0][:400] if lines else type(error).__name__
