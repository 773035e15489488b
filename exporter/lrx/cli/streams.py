"""Standard streams that cannot end a job: a reader may leave, and an encoding may lack a character."""

import codecs
import errno
import io
import sys
from typing import Any, TextIO

_READER_LEFT = (errno.EPIPE, errno.EIO, errno.EINVAL)  # a closed pipe, a closed terminal, a closed pipe on Windows
_IN_ASCII = str.maketrans({"→": "->", "−": "-", "×": "x", "±": "+/-", "≤": "<=", "≥": ">=", "…": "...", "·": "*"})


class _Forgiving(io.RawIOBase):
    """The bytes of a standard stream, which are dropped once nobody reads them."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._raw = getattr(stream.buffer, "raw", stream.buffer)
        self._failed = False

    def write(self, data: Any) -> int:
        if self._failed:
            return len(data)
        try:
            return self._raw.write(data)
        except OSError as error:
            self._failed = True
            if error.errno not in _READER_LEFT:
                raise
            return len(data)

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stream.fileno()

    def isatty(self) -> bool:
        return self._stream.isatty()


def guard_streams() -> None:
    """Replace stdout and stderr for the rest of the process."""
    codecs.register_error("lrx", _spelled_out)
    for name in ("stdout", "stderr"):
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            buffer = io.BufferedWriter(_Forgiving(stream))
            setattr(sys, name, io.TextIOWrapper(buffer, stream.encoding, errors="lrx", line_buffering=True))


def _spelled_out(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    text = error.object[error.start : error.end].translate(_IN_ASCII)
    return text.encode("ascii", "backslashreplace").decode(), error.end
