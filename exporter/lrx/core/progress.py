"""How the library tells its caller what it is doing, without printing."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TypeVar

T = TypeVar("T")
Advance = Callable[[int], None]
Watcher = Callable[[str, int | None], AbstractContextManager[Advance]]

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def note(message: str) -> None:
    """State an assumption or a choice, on the `lrx` logger at level INFO."""
    logging.getLogger("lrx").info("%s", message)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    """Within the block, each stage of work enters `watcher(title, total)` and calls what it yields with its steps."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


@dataclass(frozen=True)
class Progress:
    """Reports stages of work to one watcher, or to nobody."""

    watcher: Watcher | None = field(default_factory=_watcher.get)

    def stage(self, title: str, total: int | None = None) -> AbstractContextManager[Advance]:
        """A stage of work of `total` steps, or of unknown length."""
        return self.watcher(title, total) if self.watcher else nullcontext(lambda _: None)

    def track(self, items: Iterable[T], title: str, total: int | None = None) -> Iterator[T]:
        """Iterate over `items` as one stage."""
        with self.stage(title, len(items) if isinstance(items, Sized) else total) as advance:
            for item in items:
                yield item
                advance(1)


def stage(title: str, total: int | None = None) -> AbstractContextManager[Advance]:
    return Progress().stage(title, total)


def track(items: Iterable[T], title: str, total: int | None = None) -> Iterator[T]:
    return Progress().track(items, title, total)
