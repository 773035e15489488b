"""The user's own Python, named by `--arch file.py:callable` or `--arch package.module:callable`."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any

from lrx.core.errors import LrxError, first_line
from lrx.core.files import existing_file

_ARCH_PACKAGE = "lrx_arch"


@dataclass(frozen=True)
class UserCode:
    module: ModuleType
    builder: Callable[..., Any]
    folders: tuple[Path, ...]  # where its imports are looked for

    def supply(self, module: str, name: str) -> object | None:
        """The definition here of what a pickle calls `module.name`."""
        found = getattr(self.module, name, None)
        if module in ("__main__", getattr(found, "__module__", None)):
            return found
        if module in sys.modules and _file(sys.modules[module]) != _file(self.module):
            return None  # a namesake, as when a class LSTM wraps torch's
        moved = module.rpartition(".")[2] == self.module.__name__.rpartition(".")[2]
        return found if found is self.builder or moved else None


def is_user_code(arch: str) -> bool:
    return not arch.startswith("timm:") and (":" in arch or arch.endswith(".py"))


def import_user_code(arch: str) -> UserCode:
    location, _, name = arch.rpartition(":")
    if arch.endswith(".py") or not location or not name:
        raise LrxError(f"--arch {arch}: name the class or function too, as in --arch net.py:Net.")
    file = existing_file(location) if location.endswith(".py") else None
    folders = (file.parent, Path.cwd()) if file else (Path.cwd(),)
    try:
        with importable(*folders):
            module = _run_file(file) if file else importlib.import_module(location)
    except (Exception, SystemExit) as error:
        raise LrxError(
            f"--arch {arch}: importing {location} failed ({type(error).__name__}: {first_line(error)})."
        ) from error
    with suppress(AttributeError):
        if callable(builder := attrgetter(name)(module)):
            return UserCode(module, builder, folders)
    raise LrxError(f"--arch {arch}: {location} has no class or function named {name}.")


@contextmanager
def importable(*folders: Path) -> Iterator[None]:
    """Within the block, imports also look in `folders`, as they would for a script that lives there."""
    original = sys.path[:]
    sys.path[:0] = [str(folder.resolve()) for folder in folders]
    try:
        yield
    finally:
        sys.path[:] = original


@contextmanager
def user_modules_forgotten(arch: str | None) -> Iterator[None]:
    """Unload what the block imports from the user's folders, or the next export would get this model's `layers.py`."""
    folders = {Path.cwd().resolve(), Path((arch or "").rpartition(":")[0]).parent.resolve()}
    before = set(sys.modules)
    try:
        yield
    finally:
        added = {name: module for name, module in sys.modules.copy().items() if name not in before}
        own = {name for name, module in added.items() if "." not in name and _lies_in(module, folders)}
        for name in added:
            if name.partition(".")[0] in (_ARCH_PACKAGE, *own):
                del sys.modules[name]


def _lies_in(module: ModuleType, folders: set[Path]) -> bool:
    spec = getattr(module, "__spec__", None)
    if spec is None:
        return False
    places = spec.submodule_search_locations or [spec.origin] * spec.has_location
    return any(Path(place).parent.resolve() in folders for place in places)


def _file(module: ModuleType) -> Path | None:
    return Path(file).resolve() if (file := getattr(module, "__file__", None)) else None


def _run_file(path: Path) -> ModuleType:
    # Under a name of its own, so that a file called `types.py` or `model.py` displaces nothing.
    spec = importlib.util.spec_from_file_location(f"{_ARCH_PACKAGE}.{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
