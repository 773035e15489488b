"""The files that list class names."""

import ast
import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from lrx.core.errors import LrxError, first_line
from lrx.core.files import PathLike
from lrx.data.class_columns import numbered_columns
from lrx.data.text import is_comment, lines

_INDEX = r'"?(?P<index>\d+)(?:\.0)?"?'
_INDEX_FIRST = re.compile(rf"{_INDEX}(?:\s*[:,;|)]\s*|\s+-\s+|\.?\s+)(?P<name>\S.*)")
_INDEX_LAST = re.compile(rf"(?P<name>\S.*?)\s*[:,;|\t]\s*{_INDEX}")
_TITLE_WORD = re.compile(r"\b(class(es)?|labels?|categor(y|ies)|names|list|export(ed)?)\b|:$", re.IGNORECASE)
_COLUMN_NAMES = ("name", "class_name", "label_name", "x", '"x"', "0")  # R calls a lone column x, and pandas 0

Numbered = list[tuple[int, str]]


class ClassNames(tuple[str, ...]):
    """One name for each output. `first_label` is the number that their file gave the first: 0 or 1."""

    first_label = 0


def read_classes(path: PathLike) -> tuple[str, ...]:
    """One name for each output, from a file of lines (numbered or not), a JSON list, or a JSON or Python dict."""
    file = Path(path)
    text = "".join(lines(file)).rstrip().lstrip("\n ")
    structured = file.suffix.lower() == ".json" or re.match(r"""\{|\[\s*["']""", text)
    names = _from_structure(text, file) if structured else _from_lines(text, file)
    if not names:
        raise LrxError(f"{file}: lists no classes. Expected one name on each line, in the order of the outputs.")
    return names if isinstance(names, ClassNames) else tuple(names)


def _from_lines(text: str, file: Path) -> Sequence[str]:
    padded = [line.replace("\xa0", " ").strip(" ").rstrip(",;|\t ") for line in text.split("\n")]
    padded = [row for row in padded if not is_comment(row)]
    if pairs := numbered_columns(list(filter(None, padded)), file):
        return _in_order([pairs], file)
    rows = [row.strip() for row in _below_title(padded, file) if row]
    readings = [pairs for pattern in (_INDEX_FIRST, _INDEX_LAST) if (pairs := _numbered(rows, pattern))]
    if len(readings) == 2 and all(map(_counts_from_zero, readings)) and sorted(readings[0]) != sorted(readings[1]):
        raise LrxError(f"{file}: either column may be the index. List only the names, in the order of the outputs.")
    return _in_order(readings, file) if readings else [_unquoted(row) for row in rows]


def _below_title(rows: list[str], file: Path) -> list[str]:
    """`rows`, empty ones included, less a title and a header. Were one a name, the count would not be the model's."""
    filled = [i for i, row in enumerate(rows) if row]
    gaps = [place for place in range(1, len(filled)) if filled[place] > filled[place - 1] + 1]
    if len(filled) < 3 or re.match(r'"?[01]\b.*\w|.*\W0$', rows[filled[0]]):  # the first entry of a numbered list
        return rows
    worded = [place for place, i in enumerate(filled) if _TITLE_WORD.search(rows[i])]
    count = worded[-1] + 1 if worded and worded[0] == 0 and worded[-1] < min(3, len(filled) - 2) else 0
    if len(gaps) == 1 and gaps[0] <= 3 and len(filled) - gaps[0] > max(2, gaps[0]) and (count or gaps[0] == 1):
        count = max(count, gaps[0])
    header, below = rows[filled[count]], rows[filled[count + 1]]
    if file.suffix.lower() != ".txt" and header.lower() in _COLUMN_NAMES and len(below) > 1 and not below.isdecimal():
        count += 1
    return rows[filled[count] :]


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


def _from_structure(text: str, file: Path) -> Sequence[str]:
    try:
        found = json.loads(text) if file.suffix.lower() == ".json" else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError) as error:
        raise LrxError(f"{file}: is not a valid list or dict of names ({first_line(error)}).") from None
    if isinstance(found, dict):
        found = found.get("id2label", found)
    if isinstance(found, list) and all(isinstance(name, str | int) for name in found):
        return [str(name) for name in found]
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


def _in_order(readings: list[Numbered], file: Path) -> ClassNames:
    """Names that are numbers allow two readings, of which one that counts from 0 is the right one."""
    pairs = sorted(next((reading for reading in readings if _counts_from_zero(reading)), readings[0]))
    first = 1 if pairs and pairs[0][0] == 1 else 0
    for expected, (number, name) in enumerate(pairs, first):
        if number != expected:
            raise LrxError(f"{file}: {name!r} has the number {number}, where {expected} comes next. Number each once.")
    names = ClassNames(name for _, name in pairs)
    names.first_label = first
    return names
