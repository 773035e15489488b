"""Finding the files that a label list names, whichever system it was written on."""

from functools import cache
from pathlib import Path
from unicodedata import normalize

from lrx.core.errors import LrxError
from lrx.data.tabular.grid import Row


def located(path: Path, rows: list[Row], column: int) -> list[str]:
    """Each row's file, relative to the list or, if the first is only there, to the current folder."""

    @cache
    def entries(folder: Path) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for entry in folder.iterdir() if folder.is_dir() else ():
            found.setdefault(normalize("NFC", entry.name).casefold(), []).append(entry)
        return found

    def respelled(file: Path) -> Path | None:
        """The file as Windows and macOS would find it, whatever its letter case."""
        if file.exists() or file == file.parent:
            return file
        folder = respelled(file.parent)
        matches = entries(folder).get(normalize("NFC", file.name).casefold(), []) if folder else []
        return matches[0] if len(matches) == 1 else None

    def find(base: Path, row: Row) -> Path | None:
        try:
            return respelled(base / row.cells[column].replace("\\", "/"))
        except (OSError, ValueError):
            return None

    base = next((base for base in (path.parent, Path()) if find(base, rows[0])), path.parent)
    files = []
    for row in rows:
        if (file := find(base, row)) is None:
            raise LrxError(
                f"{path}: line {row.line} names {row.cells[column]}, which does not exist. "
                f"Give paths relative to the list's folder ({path.parent}), or absolute ones."
            )
        files.append(str(file))
    return files
