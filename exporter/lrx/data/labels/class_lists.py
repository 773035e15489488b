"""Reading class names from a list of lines, a table, or a JSON or Python list or dict."""

import ast
import json
import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from lrx.core.errors import LrxError, first_line
from lrx.core.files import PathLike
from lrx.core.preprocessing import Preprocessing
from lrx.data.labels.class_tables import NAME_COLUMNS, table_classes
from lrx.data.names import folded
from lrx.data.tabular.grid import Grid, Row

_INDEX = r'"?(?P<index>\d+)(?:\.0)?"?'
_INDEX_FIRST = re.compile(rf"{_INDEX}(?:\s*[:,;|)]\s*|\s+-\s+|\.?\s+)(?P<name>\S.*)")
_INDEX_LAST = re.compile(rf"(?P<name>\S.*?)\s*[:,;|\t]\s*{_INDEX}")
_TITLE_WORD = re.compile(r"\b(class(es)?|labels?|categor(y|ies)|names|list|export(ed)?)\b|:$", re.IGNORECASE)
_OPEN_QUOTE = re.compile(r'(^|[,;|\t ])"(?!,|$)|^"')
_LONE_HEADER = re.compile(r'(^|[,;|"]|id |class |label )name($|[,;|"])')
_FIRST_ENTRY = re.compile(r'"?[01]\b.*\w|.*\W0$')  # of a numbered list

Numbered = list[tuple[int, str]]


@dataclass(frozen=True)
class ClassList:
    names: tuple[str, ...]  # one for each output
    first_label: int = 0  # the number that the file gives the first class: 0 or 1


def with_classes(preprocessing: Preprocessing, path: PathLike | None) -> Preprocessing:
    """`preprocessing` with the classes that the file lists, if a file is named."""
    if path is None:
        return preprocessing
    classes = read_classes(path)
    return replace(preprocessing, classes=classes.names, first_label=classes.first_label or None)


def read_classes(path: PathLike) -> ClassList:
    """One name for each output, from a file of lines (numbered or not), a JSON list, or a JSON or Python dict."""
    file = Path(path)
    rows = list(Grid(file).rows())
    text = "\n".join("\t".join(row.cells) for row in rows)
    if file.suffix.lower() == ".json" or re.match(r"""\{|\[\s*["'\]]""", text):
        classes = _from_structure(text, file)
    elif pairs := table_classes(file):
        classes = _in_order([pairs], file)
    else:
        classes = _from_lines(rows, file)
    if not any(re.search(r"[^\s\"']", name) for name in classes.names):
        raise LrxError(f"{file}: lists no classes. Expected one name on each line, in the order of the outputs.")
    return classes


def _from_lines(lines: list[Row], file: Path) -> ClassList:
    rows: list[str] = []  # with "" for a gap between paragraphs
    previous = 0
    for line in lines:
        text = "\t".join(line.cells).replace("\xa0", " ").rstrip(",;|\t ").strip()
        if _OPEN_QUOTE.search(text) and text.count('"') % 2:
            raise LrxError(f"{file}: line {line.line} opens a quote and does not close it. Keep each name on one line.")
        rows += [""] * (line.line > previous + 1)
        rows += [] if line.is_comment or text.startswith("```") else [text]
        previous = line.line
    rows = _below_title(rows, file)
    readings = [pairs for pattern in (_INDEX_FIRST, _INDEX_LAST) if (pairs := _numbered(rows, pattern))]
    if len(readings) == 2 and all(map(_counts_from_zero, readings)) and sorted(readings[0]) != sorted(readings[1]):
        raise LrxError(f"{file}: either column may be the index. List only the names, in the order of the outputs.")
    return _in_order(readings, file) if readings else ClassList(tuple(map(_unquoted, rows)))


def _below_title(rows: list[str], file: Path) -> list[str]:
    """The filled `rows`, less a title and a header. Were one a name, the count would not be the model's."""
    filled = list(filter(None, rows))
    if len(filled) == 1 and _LONE_HEADER.search(folded(filled[0])):
        return []
    if len(filled) < 3 or _FIRST_ENTRY.match(filled[0]):
        return filled
    paragraphs = [len(list(run)) for is_filled, run in groupby(rows, bool) if is_filled]
    synonyms = ", " in filled[0] and any(", " in row for row in filled[1:])  # as in "label, tag"
    worded = [bool(_TITLE_WORD.search(folded(row))) and not synonyms for row in filled]
    if len(paragraphs) == 2 and paragraphs[1] > 2 and (paragraphs[0] == 1 or (worded[0] and paragraphs[0] < 4)):
        filled = filled[paragraphs[0] :]
    elif worded[0] and not any(worded[2:]) and (not worded[1] or _is_header(filled[1:], file)):
        filled = filled[1:]  # where other lines have the word too, as in "second class", it marks no title
    return filled[1:] if _is_header(filled, file) else filled


def _is_header(rows: list[str], file: Path) -> bool:
    """Whether the first row names the column. In a plain text file, 'name' or 'x' is as likely to be a class."""
    first = folded(_unquoted(rows[0]))
    if first in ("name", "x", "0"):  # R calls a lone column x, and pandas 0
        return file.suffix.lower() != ".txt" and len(rows[1]) > 1 and not rows[1].isdecimal()
    return first in NAME_COLUMNS


def _numbered(rows: list[str], pattern: re.Pattern[str]) -> Numbered:
    """The indices and names, if the rows are a numbered list below any title and header."""
    matches = [pattern.fullmatch(row) for row in rows]
    start = next((i for i, match in enumerate(matches) if match and int(match["index"]) < 2), len(rows))
    pairs = [(int(match["index"]), _unquoted(match["name"])) for match in matches if match]
    if len(pairs) <= max(1, len(rows) / 2) or start == len(rows) or not all(matches[start:]):
        return []
    repeated = sum(count for count in Counter(name for _, name in pairs).values() if count > 1)
    # In "1 star", "2 stars", "3 stars", the numbers are what tells the classes apart.
    return [] if repeated > len(pairs) / 2 and all(re.match(r"\d+ \w", row) for row in rows) else pairs


def _unquoted(name: str) -> str:
    return name[1:-1].replace('""', '"').strip() if len(name) > 2 and name[0] == name[-1] and name[0] in "\"'" else name


def _from_structure(text: str, file: Path) -> ClassList:
    try:
        found = json.loads(text) if file.suffix.lower() == ".json" else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise LrxError(f"{file}: is not a valid list or dict of names ({first_line(error)}).") from None
    if isinstance(found, dict):
        found = found.get("id2label", found)
    if isinstance(found, list) and all(isinstance(name, str | int) for name in found):
        return ClassList(tuple(map(str, found)))
    readings = []
    if isinstance(found, dict) and all(isinstance(name, str | int | list) for name in found.values()):
        if all(isinstance(index, int) for index in found.values()):
            readings.append([(index, str(name)) for name, index in found.items()])
        if all(str(index).isdecimal() for index in found):
            names = (" ".join(map(str, name)) if isinstance(name, list) else str(name) for name in found.values())
            readings.append(list(zip(map(int, found), names, strict=True)))
    if not readings:
        raise LrxError(f"{file}: expected a list of class names, or a dict between indices and names.")
    return _in_order(readings, file)


def _counts_from_zero(pairs: Numbered) -> bool:
    return sorted(index for index, _ in pairs) == list(range(len(pairs)))


def _in_order(readings: list[Numbered], file: Path) -> ClassList:
    """Names that are numbers allow two readings, of which one that counts from 0 is the right one."""
    pairs = sorted(next((reading for reading in readings if _counts_from_zero(reading)), readings[0]))
    first = 1 if pairs and pairs[0][0] == 1 else 0
    for expected, (number, name) in enumerate(pairs, first):
        if number != expected:
            raise LrxError(
                f"{file}: {name!r} has the number {number}, but {expected} comes next. "
                "Number the classes from 0 or 1, without gaps or repeats."
            )
    return ClassList(tuple(name for _, name in pairs), first)
