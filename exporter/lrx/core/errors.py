"""The exceptions that lrx raises for bad input, a poor result or too little memory."""

import errno
import re

# The words in which C++, ONNX Runtime, CUDA, PyTorch and protobuf report a failed allocation.
_NO_MEMORY = re.compile(
    r"bad[_ ]alloc|failed to allocate memory|out of memory|_ALLOC_FAILED|can(no|')t allocate memory|arena alloc failed",
    re.IGNORECASE,
)


class LrxError(Exception):
    """Bad input or environment. The message gives the subject, what was found and the way out."""


class QualityError(LrxError):
    """The result was made and measured, but is too poor to be written."""


class OutOfMemoryError(LrxError, MemoryError):
    """The job needs more memory than there is. The model and the data may well be fine."""


def memory_failure(error: BaseException | None) -> OutOfMemoryError | None:
    """The error to report if `error`, or one that caused it, means that a library ran out of memory."""
    while error is not None and not isinstance(error, OutOfMemoryError):
        if isinstance(error, OSError):  # its text, like an LrxError's, may quote a file name, so it is not searched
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
    """The start of a library's error message, short enough to quote in one of lrx's."""
    lines = str(error).strip().splitlines()
    return lines[0][:400] if lines else type(error).__name__
