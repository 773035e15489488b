"""Reading what torch.save wrote: through torch's restricted unpickler, or through Python's with --trust."""

import inspect
import pickle
import re
import struct
import zipfile
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import torch
from torch import nn

from lrx.core.errors import LrxError, first_line
from lrx.pytorch.loading.file_formats import FileFormat
from lrx.pytorch.loading.pickles.allowlist import admit, is_module_class
from lrx.pytorch.loading.pickles.stand_ins import is_stand_in, needs_trust
from lrx.pytorch.loading.user_code import UserCode, importable
from lrx.pytorch.torch_internals import attribute_names, globals_allowed_by_torch, pickled_globals

_PLAIN_NAME = re.compile(r"[\w .:/+-]*")
_UNPICKLING_METHODS = {"__setstate__", "__reduce__", "__reduce_ex__", "__new__"}


def untrusted(path: Path, reason: str, alternative: str = "") -> LrxError:
    """The refusal of a file that could run code."""
    return LrxError(
        f"{path}: {reason}. Nothing in it was run. {alternative}If you trust the file, add --trust, "
        "which lets it run any code it holds, with your permissions."
    )


def unpickle(path: Path, file_format: FileFormat, code: UserCode | None, trust: bool) -> object:
    """The object saved in `path`, with its tensors on the CPU."""
    try:
        return _load_trusted(path, code) if trust else _load_restricted(path, file_format, code)
    except LrxError:
        raise
    except Exception as error:
        raise LrxError(
            f"{path}: is truncated, damaged or not from torch.save ({first_line(error)}). Copy or save it again."
        ) from error


def _load_restricted(path: Path, file_format: FileFormat, code: UserCode | None) -> object:
    if file_format is FileFormat.TAR:
        raise untrusted(path, "is a tar archive, which only the unrestricted unpickler reads")
    try:
        admitted = {name: admit(name) or _supplied_class(name, code) for name in _unknown_globals(path, file_format)}
        _refuse_unadmitted(path, [name for name, found in admitted.items() if found is None])
        _refuse_own_unpickling(path, admitted)
        allowed: list[Any] = [(found, name) for name, found in admitted.items()]
        with torch.serialization.safe_globals(allowed), path.open("rb") as file:
            saved = torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise untrusted(
            path,
            "holds a pickle that the restricted unpickler cannot read, "
            "such as a whole module in the old format or a protocol other than 2",
        ) from error
    return saved


def require_plain_names(path: Path, module: nn.Module) -> None:
    """torch.export pastes attribute names into Python source, so a file's names must not be able to hold code."""
    for part in module.modules():
        for name in attribute_names(part):
            if not _PLAIN_NAME.fullmatch(name):
                raise untrusted(path, f"has a layer or attribute named {name!r}, which could be taken for code")


def _unknown_globals(path: Path, file_format: FileFormat) -> list[str]:
    """torch's get_unsafe_globals_in_checkpoint reads no old format, and omits whatever any library has marked safe."""
    if file_format is FileFormat.ZIP:
        with zipfile.ZipFile(path) as archive:
            member = next(name for name in archive.namelist() if name.split("/", 1)[-1] == "data.pkl")
            with archive.open(member) as file:
                names = pickled_globals(file)
    else:
        with path.open("rb") as file:
            names = _old_format_globals(file)
    return sorted(names - globals_allowed_by_torch())


def _old_format_globals(file: IO[bytes]) -> set[str]:
    """The saved object is the fourth pickle, after a magic number, a version and a description of the system."""
    names: set[str] = set()
    try:
        for _ in range(4):
            names |= pickled_globals(file)
    except (EOFError, struct.error):
        if not names:
            raise
    return names


def _supplied_class(name: str, code: UserCode | None) -> object | None:
    module, _, attribute = name.rpartition(".")
    found = code.supply(module, attribute) if code else None
    return found if is_module_class(found) and not found.__module__.startswith("torch.") else None


def _refuse_unadmitted(path: Path, names: list[str]) -> None:
    if not names:
        return
    listed = ", ".join(ascii(name)[1:-1] for name in names[:8]) + (", ..." if len(names) > 8 else "")
    own = next((name.rpartition(".")[2] for name in names if re.fullmatch(r"__main__\.\w+", name)), "CLASS")
    alternative = f"For a model class of your own, add --arch FILE.py:{own}. "
    raise untrusted(path, f"loading it would import and call {listed}", alternative)


def _refuse_own_unpickling(path: Path, admitted: dict[str, object]) -> None:
    """A class that restores its own state would be handed stand-ins before anything can watch what it does."""
    stand_in = next((name for name, found in admitted.items() if is_stand_in(found)), None)
    bases = [base for found in admitted.values() if is_module_class(found) for base in inspect.getmro(found)]  # type: ignore[arg-type]
    for base in bases:
        library = base.__module__.partition(".")[0] in ("torch", "torchvision", "builtins", "typing")
        if stand_in and not library and vars(base).keys() & _UNPICKLING_METHODS:
            raise needs_trust(f"{path}: {base.__name__} restores its own state, which may hold {stand_in},")


def _load_trusted(path: Path, code: UserCode | None) -> object:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            try:
                return (code and code.supply(module, name)) or super().find_class(module, name)
            except (ImportError, AttributeError) as error:
                raise LrxError(
                    f"{path}: needs {module}.{name}, which cannot be imported ({first_line(error)}). "
                    f"Install its package, or name the file that defines it: --arch FILE.py:{name}."
                ) from error

    unpickling = SimpleNamespace(__name__="pickle", Unpickler=Unpickler, load=pickle.load)
    with importable(Path.cwd()), path.open("rb") as file:
        return torch.load(file, map_location="cpu", weights_only=False, pickle_module=unpickling)
