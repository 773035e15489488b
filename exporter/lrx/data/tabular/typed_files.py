"""The rows of Excel workbooks and Parquet files, with their cells as text."""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from lrx.core.errors import LrxError, first_line

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_PARQUET_SUFFIXES = (".parquet", ".pq")
_BATCH_CELLS = 1 << 18
_FILE_NAME = re.compile(r"\w\.[A-Za-z]\w{1,3}$")


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in _PARQUET_SUFFIXES


def has_typed_cells(path: Path) -> bool:
    return is_parquet(path) or path.suffix.lower() in _WORKBOOK_SUFFIXES


def typed_rows(path: Path) -> Iterator[list[str]]:
    """Empty rows are included, so that each row keeps its number in the worksheet."""
    try:
        for row in _parquet_rows(path) if is_parquet(path) else _workbook_rows(path):
            yield [_cell_text(value) for value in row]
    except (LrxError, MemoryError):
        raise
    except Exception as error:  # a damaged archive can raise nearly anything
        raise LrxError(
            f"{path}: is cut short, damaged or not a {path.suffix} file ({first_line(error)}). Copy or save it again."
        ) from error


def _cell_text(value: object) -> str:
    if isinstance(value, int | float):
        return str(value).removesuffix(".0")
    return "" if value is None else re.sub(r"[\t\r\n]", " ", str(value))


def _parquet_rows(path: Path) -> Iterator[Iterable[object]]:
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path) as file:
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]  # pandas' index
        yield names
        for batch in file.iter_batches(max(1, _BATCH_CELLS // len(names)), columns=names):
            yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _workbook_rows(path: Path) -> Iterator[Iterable[object]]:
    from openpyxl import load_workbook

    with closing(load_workbook(path, read_only=True, data_only=True)) as workbook:
        sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
        for sheet in sheets:
            sheet.reset_dimensions()  # some writers record a size that cuts rows off
        filled = [sheet for sheet in sheets if _holds_data(sheet)] or sheets[:1]
        if len(filled) > 1:
            titles = ", ".join(repr(sheet.title) for sheet in filled)
            raise LrxError(f"{path}: the sheets {titles} all hold data. Hide all but one, or save it as its own file.")
        yield from filled[0].iter_rows(values_only=True)


def _holds_data(sheet: Any) -> bool:
    """Whether several rows hold a number or a file name, which a sheet of notes does not."""

    def is_data(value: object) -> bool:
        return isinstance(value, int | float) or bool(_FILE_NAME.search(str(value)))

    return sum(any(map(is_data, row)) for row in islice(sheet.iter_rows(values_only=True), 50)) > 1
