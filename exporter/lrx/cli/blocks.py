"""What a result is shown as, on a terminal and on a page alike: lines of text, and tables."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    headers: tuple[str, ...]
    numeric: tuple[bool, ...]
    rows: tuple[tuple[str, ...], ...]
    report_only: bool  # for detail that would flood a terminal


Block = str | Table

_COUNTS = ("weights", "macs")  # these line up as numbers even when they are text, such as "131k → 36.9k"
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")

# By the name of a result's field, its header and format. Any other field is headed by its name.
_COLUMNS = {
    "top1": ("top-1 %", ".2f"),
    "top5": ("top-5 %", ".2f"),
    "nll": ("NLL", ".4f"),
    "pll": ("PLL", ".4f"),
    "rmse": ("RMSE", ".4g"),
    "miou": ("mIoU %", ".2f"),
    "map": ("mAP %", ".2f"),
    "map50": ("mAP50 %", ".2f"),
    "iou": ("IoU %", ".2f"),
    "reference_iou": ("reference's IoU %", ".2f"),
    "agreement": ("agreement %", ".2f"),
    "kl": ("KL", ".3g"),
    "entities": ("entities kept %", ".2f"),
    "cosine": ("cosine", ".4f"),
    "neighbours": ("neighbours %", ".1f"),
    "boxes_kept": ("boxes kept %", ".2f"),
    "box_iou": ("box IoU", ".3f"),
    "max_error": ("max error", ".3g"),
    "relative_error": ("rel. error", ".3g"),
    "brier": ("Brier", ".4f"),
    "ece": ("ECE", ".4f"),
    "crps": ("CRPS", ".4g"),
    "aurc": ("AURC", ".4f"),
    "auroc": ("AUROC", ".4f"),
    "fpr95": ("FPR95", ".4f"),
    "macs": ("MACs", ","),
    "break_even": ("break-even rank", "d"),
    "model_weights": ("model's weights", ","),
    "batch_size": ("batch", "d"),
    "p50_ms": ("p50 ms", ".3f"),
    "p90_ms": ("p90 ms", ".3f"),
    "p99_ms": ("p99 ms", ".3f"),
    "throughput": ("inputs/s", ",.1f"),
    "speedup": ("speed-up", ".2f"),
    "drop": ("drop", ".2f"),
}


def table(rows: Iterable[Mapping[str, object]], *, report_only: bool = False) -> Table:
    """Rows of values by field name. A column that holds nothing is left out."""
    filled = list(rows)
    names = dict.fromkeys(name for row in filled for name in row)
    shown = [name for name in names if any(row.get(name) is not None for row in filled)]
    return Table(
        headers=tuple(map(header, shown)),
        numeric=tuple(any(_is_numeric(name, row.get(name)) for row in filled) for name in shown),
        rows=tuple(tuple(cell(name, row.get(name)) for name in shown) for row in filled),
        report_only=report_only,
    )


def columns(result: object, names: str) -> dict[str, object]:
    """Part of a row: the fields of `result` that `names` lists, with spaces between them."""
    return {name: getattr(result, name) for name in names.split()}


def header(name: str) -> str:
    return _COLUMNS[name][0] if name in _COLUMNS else name.replace("_", " ")


def cell(name: str, value: object) -> str:
    if isinstance(value, int | float):
        return format(value, _number_format(name, value))
    if isinstance(value, tuple):
        return "×".join(map(str, value))
    return "" if value is None else str(value)


def printable(text: str) -> str:
    """`text` with its control characters, which could drive a terminal or reorder a line, spelled out."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def _number_format(name: str, value: float) -> str:
    if name in _COLUMNS:
        return _COLUMNS[name][1]
    if isinstance(value, int):
        return ","
    return ".1f" if name.endswith("%") else ".4g"


def _is_numeric(name: str, value: object) -> bool:
    return isinstance(value, int | float) or name in _COUNTS
