"""Checked inputs and all-or-nothing outputs."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from lrx.core.errors import LrxError

PathLike = str | os.PathLike[str]


def existing_file(path: PathLike) -> Path:
    """`path`, once it is known to be a readable file with something in it."""
    found = Path(path)
    if found.is_dir():
        raise LrxError(f"{found}: is a folder, where a file was expected.")
    if not found.exists():
        raise LrxError(f"{found}: no such file.")
    if not os.access(found, os.R_OK):
        raise LrxError(f"{found}: no permission to read it.")
    if found.stat().st_size == 0:
        raise LrxError(f"{found}: the file is empty.")
    return found


def writable(path: PathLike, inputs: Iterable[object] = ()) -> Path:
    """`path`, once it is known to be writable and none of `inputs` (of which only the paths count).

    Called before the work starts, so that a long job does not end in a refusal.
    """
    target = Path(path)
    if target.is_dir():
        raise LrxError(f"{target}: is a folder. Name the file to write.")
    if target.exists() and not target.is_file():
        raise LrxError(f"{target}: is not an ordinary file. Name a file to write.")
    if not target.parent.is_dir():
        raise LrxError(f"{target}: the folder {target.parent} does not exist.")
    if not os.access(target.parent, os.W_OK):
        raise LrxError(f"{target}: no permission to write in {target.parent}.")
    for source in inputs:
        if isinstance(source, str | os.PathLike) and target.exists() and Path(source).exists():  # noqa: SIM102
            if target.samefile(source):
                raise LrxError(f"{target}: is an input of this command and would be overwritten. Choose another name.")
    return target


@contextmanager
def atomic(target: Path) -> Iterator[Path]:
    """Yield a fresh path beside `target`, which replaces `target` only if the block succeeds."""
    staged = target.with_name(f".lrx-{secrets.token_hex(6)}.partial")
    try:
        yield staged
        with staged.open("rb+") as written:
            os.fsync(written.fileno())
        staged.replace(target)
    except OSError as error:
        raise LrxError(f"{target}: could not be written ({error.strerror or error}). Nothing was changed.") from error
    finally:
        staged.unlink(missing_ok=True)
