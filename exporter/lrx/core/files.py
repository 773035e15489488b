"""Checking paths before a command starts, and writing its files so that all of them appear or none does."""

import os
import secrets
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from lrx.core.errors import LrxError

PathLike = str | os.PathLike[str]


@dataclass
class _Pending:
    """What an `all_or_none` block has still to do."""

    renames: list[tuple[Path, Path]] = field(default_factory=list)  # each staged file, and the name that it will take
    on_success: list[Callable[[], object]] = field(default_factory=list)
    on_failure: list[Callable[[], object]] = field(default_factory=list)


_pending: ContextVar[_Pending | None] = ContextVar("pending", default=None)


def existing_file(path: PathLike) -> Path:
    """Check that `path` is a readable file that is not empty, and return it."""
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
    """Check that `path` can be written and is not one of the paths among `inputs`, and return it.

    Call this before the work starts, so that a long job does not fail at its very end.
    """
    destination = Path(path)
    if destination.is_dir():
        raise LrxError(f"{destination}: is a folder. Name the file to write.")
    if destination.exists() and not destination.is_file():
        raise LrxError(f"{destination}: is not an ordinary file. Name a file to write.")
    folder = behind_links(destination).parent
    if not folder.is_dir():
        raise LrxError(f"{destination}: the folder {folder} does not exist.")
    if not os.access(folder, os.W_OK):
        raise LrxError(f"{destination}: no permission to write in {folder}.")
    paths = [Path(source) for source in inputs if isinstance(source, str | os.PathLike)]
    if destination.exists() and any(source.exists() and destination.samefile(source) for source in paths):
        raise LrxError(f"{destination}: is an input of this command and would be overwritten. Choose another name.")
    return destination


def behind_links(path: Path) -> Path:
    """The file that a write to `path` changes."""
    return Path(os.path.realpath(path)) if path.is_symlink() else path


@contextmanager
def all_or_none() -> Iterator[None]:
    """Hold back every `atomic` write of the block, and put the files in place only if the whole block succeeds.

    A block inside another joins it. Until the outermost one ends, each file keeps its old contents.
    """
    outer = _pending.get()
    pending = _Pending()
    token = _pending.set(pending)
    try:
        yield
        if outer is None:
            _rename_all(pending.renames)
    except BaseException:
        for action in pending.on_failure:
            action()
        raise
    finally:
        _pending.reset(token)
    if outer is None:
        for action in pending.on_success:
            action()
    else:
        outer.renames += pending.renames
        outer.on_success += pending.on_success
        outer.on_failure += pending.on_failure


def on_success(action: Callable[[], object]) -> None:
    """Call `action` once the files of the enclosing `all_or_none` block are in place."""
    _current().on_success.append(action)


def on_failure(action: Callable[[], object]) -> None:
    """Call `action` if the files of the enclosing `all_or_none` block are discarded."""
    _current().on_failure.append(action)


@contextmanager
def atomic(destination: Path) -> Iterator[Path]:
    """Yield a fresh file beside `destination`, which replaces `destination` only if the block succeeds.

    A replaced file keeps its mode, and a symbolic link is written through. Within `all_or_none`, the replacement
    waits for the end of that block.
    """
    real = behind_links(destination)
    with all_or_none():
        with staging(real, like=real) as staged:
            yield staged
        _current().renames.append((staged, real))


@contextmanager
def staging(destination: Path, like: Path) -> Iterator[Path]:
    """Within `all_or_none`, yield a hidden file beside `destination` that is flushed and given the mode of `like`."""
    staged = _hidden_beside(destination, "partial")
    on_failure(lambda: staged.unlink(missing_ok=True))
    with _explained(destination):
        old = like.stat() if like.exists() else None
        staged.touch(0o600 if old else 0o666, exist_ok=False)
        yield staged
        with staged.open("rb+") as written:
            os.fsync(written.fileno())
        if old:
            _copy_permissions(old, staged)


def _current() -> _Pending:
    pending = _pending.get()
    assert pending is not None, "only within all_or_none"
    return pending


def _hidden_beside(destination: Path, suffix: str) -> Path:
    return destination.with_name(f".lrx-{secrets.token_hex(6)}.{suffix}")


def _copy_permissions(old: os.stat_result, staged: Path) -> None:
    if hasattr(os, "chown"):
        with suppress(OSError):  # only a member of the group may do this
            os.chown(staged, -1, old.st_gid)
        with suppress(OSError):  # only root may do this
            os.chown(staged, old.st_uid, -1)
    mode = stat.S_IMODE(old.st_mode)
    if staged.stat().st_gid != old.st_gid:  # another group gets no more than everyone had
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
    with suppress(PermissionError):  # a file system without modes, such as FAT
        staged.chmod(mode)


def _rename_all(renames: list[tuple[Path, Path]]) -> None:
    """Put each staged file in place. If one rename fails, the earlier ones are undone."""
    set_aside = []
    with ExitStack() as undo:
        for staged, destination in renames[:-1]:
            with _explained(destination):
                if destination.is_file():
                    set_aside.append(destination.replace(_hidden_beside(destination, "previous")))
                    undo.callback(set_aside[-1].replace, destination)
                staged.replace(destination)
                undo.callback(destination.unlink)
        for staged, destination in renames[-1:]:
            with _explained(destination):
                staged.replace(destination)
        undo.pop_all()
    for previous in set_aside:
        previous.unlink()


@contextmanager
def _explained(destination: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        raise LrxError(f"{destination}: could not be written ({reason}). Nothing was changed.") from error
