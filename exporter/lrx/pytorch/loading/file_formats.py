"""Telling model files apart by their content, without running any of it."""

import zipfile
from enum import Enum, auto
from pathlib import Path

from lrx.core.errors import LrxError, first_line

# PyTorch stores tensors uncompressed, and trained weights barely compress if somebody zips them again.
MAX_EXPANSION = 100
ALWAYS_ALLOWED_BYTES = 256 * 2**20


class FileFormat(Enum):
    ZIP = auto()
    PICKLE = auto()  # torch.save before 1.6, or a bare pickle
    TAR = auto()  # the very first torch.save
    SAFETENSORS = auto()
    TORCHSCRIPT = auto()
    EXPORTED = auto()


def identify(path: Path) -> FileFormat:
    """The format of `path`. An archive that expands beyond the limit is refused here, before anything reads it."""
    with path.open("rb") as file:
        head = file.read(512)
    if head.startswith(b"PK\x03\x04"):
        return _identify_zip(path)
    if head[8:9] == b"{" and head[5:8] == bytes(3):
        return FileFormat.SAFETENSORS
    if head[257:262] == b"ustar":
        return FileFormat.TAR
    if head.startswith(b"\x80"):
        return FileFormat.PICKLE
    if head.startswith(b"version https://git-lfs"):
        raise LrxError(f"{path}: is a Git LFS pointer, not the model. Fetch the model with `git lfs pull`.")
    if path.suffix.lower() == ".onnx":
        raise LrxError(f"{path}: is an ONNX file already. The other commands take it as it is.")
    raise LrxError(
        f"{path}: is not a PyTorch model. Expected a file from torch.save, torch.jit.save or torch.export.save, "
        "or safetensors."
    )


def damaged(path: Path, error: Exception) -> LrxError:
    return LrxError(f"{path}: is truncated or damaged ({first_line(error)}). Copy or save it again.")


def _identify_zip(path: Path) -> FileFormat:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, ValueError, NotImplementedError) as error:
        raise damaged(path, error) from error
    _limit_expansion(path, sum(member.file_size for member in members))
    names = {member.filename.split("/", 1)[-1] for member in members}
    if names & {"archive_format", "serialized_exported_program.json"}:
        return FileFormat.EXPORTED
    if "constants.pkl" in names:
        return FileFormat.TORCHSCRIPT
    if "data.pkl" in names:
        return FileFormat.ZIP
    raise LrxError(f"{path}: is a zip archive, but not one that PyTorch wrote. Unpack it and name the model inside.")


def _limit_expansion(path: Path, expanded: int) -> None:
    if expanded > max(ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * path.stat().st_size):
        raise LrxError(
            f"{path}: would expand to {expanded / 2**20:,.0f} MiB, more than {MAX_EXPANSION} times its size. "
            "If it is a real model, save it again with torch.save, which does not compress."
        )
