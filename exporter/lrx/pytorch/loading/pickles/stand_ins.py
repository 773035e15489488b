"""Stand-ins for the pickled objects that are not loaded without --trust, and proof that a model does not use them.

No object can notice `is`, `type()` or being counted in a list. So what is watched is each module attribute that holds
a stand-in, at any depth: a model that so much as looks one up is refused.
"""

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from torch import Tensor, nn

from lrx.core.errors import LrxError

_MARK = "lrx_stand_in"


def needs_trust(subject: str) -> LrxError:
    return LrxError(f"{subject} a pickled object that is only loaded with --trust. If you trust the file, add --trust.")


class Inert:
    """Swallows its arguments and state."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise needs_trust("The model calls")


class Dictionary:
    """Stands for a subclass of dict. The restricted unpickler fills only its own kinds, so one of those is marked."""

    def __new__(cls, *_: object) -> Any:
        entries: OrderedDict[object, object] = OrderedDict()
        setattr(entries, _MARK, True)
        return entries


def is_stand_in(value: object) -> bool:
    kind = value if isinstance(value, type) else type(value)
    return issubclass(kind, Inert | Dictionary) or (isinstance(value, OrderedDict) and hasattr(value, _MARK))


def holds_stand_in(value: object) -> bool:
    """Whether `value` is a stand-in or contains one, other than inside a module."""
    return any(map(is_stand_in, _contents(value, enter_modules=False)))


class StandInWatch:
    """The lookups of attributes that hold stand-ins, in `module` and in every module that it can reach."""

    def __init__(self, module: nn.Module | None = None) -> None:
        self._read: list[str] = []
        self._watched: list[tuple[dict[str, Any], _WatchedName]] = []
        parts = [part for part in _contents(module, enter_modules=True) if isinstance(part, nn.Module)]
        for part in parts:
            attributes = vars(part)
            for name in [name for name, value in attributes.items() if holds_stand_in(value)]:
                key = _WatchedName(name, f"{type(part).__name__}.{name}", self._read)
                attributes[key] = attributes.pop(name)
                self._watched.append((attributes, key))

    @contextmanager
    def refusing_reads(self) -> Iterator[None]:
        """End the watch after the block, and refuse if there was a lookup: that explains any other error too."""
        try:
            yield
        finally:
            if self._read:
                raise needs_trust(f"The model reads {self._read[0]}, which holds")
        for attributes, key in self._watched:
            attributes[str(key)] = attributes.pop(key)


class _WatchedName(str):
    """A key of a module's __dict__. Python compares it with the name that is looked up, however the code asks."""

    label: str
    log: list[str]

    def __new__(cls, name: str, label: str, log: list[str]) -> "_WatchedName":
        key = super().__new__(cls, name)
        key.label = label
        key.log = log
        return key

    def __eq__(self, other: object) -> bool:
        equal = super().__eq__(other) is True
        if equal:
            self.log.append(self.label)
        return equal

    __hash__ = str.__hash__


def _contents(root: object, *, enter_modules: bool) -> Iterator[object]:
    """`root` and everything in it, each once."""
    waiting = [root]
    seen: set[int] = set()
    while waiting:
        value = waiting.pop()
        if id(value) in seen:
            continue
        seen.add(id(value))
        yield value
        if isinstance(value, nn.Module) and not enter_modules:
            continue
        if isinstance(value, Mapping):
            waiting += [*value.keys(), *value.values()]
        elif isinstance(value, tuple | list | set | frozenset):
            waiting += value
        if isinstance(value, nn.Module | Tensor | OrderedDict) or not callable(value):
            waiting += getattr(value, "__dict__", {}).values()
