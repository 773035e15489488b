"""The ranks file: JSON that `--save-ranks` writes and `--load-ranks` reads. docs/formats.md describes it."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lrx.core.errors import LrxError
from lrx.core.files import PathLike, atomic, existing_file
from lrx.graph.layers import Layer
from lrx.lowrank.costs import Pair
from lrx.passes.pairs import Form

FORMAT_VERSION = 1
_MOST_BYTES = 2**24
_EXAMPLE = '{"layers": {"fc": {"rank": 600, "form": "channel"}}}'


def write_ranks(pairs: Mapping[str, Pair], path: Path) -> None:
    layers = {name: {"rank": pair.rank, "form": pair.form} for name, pair in pairs.items()}
    with atomic(path) as staged:
        staged.write_text(json.dumps({"version": FORMAT_VERSION, "layers": layers}, indent=1) + "\n", encoding="utf-8")


def read_ranks(path: PathLike, layers: Sequence[Layer]) -> dict[str, Pair]:
    file = existing_file(path)
    try:
        pairs = _parse(file)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise LrxError(f"{file}: is not a ranks file ({error}). One looks like {_EXAMPLE}.") from error
    known = {layer.name for layer in layers}
    for name, pair in pairs.items():
        if name not in known:
            raise LrxError(f"{file}: names the layer {name}, which the model does not have. `lrx inspect` lists them.")
        if type(pair.rank) is not int or pair.rank < 1:
            raise LrxError(f"{file}: gives {name} the rank {pair.rank!r}. Expected a whole number, 1 or more.")
    return pairs


def _parse(file: Path) -> dict[str, Pair]:
    if file.stat().st_size > _MOST_BYTES:
        raise ValueError("it is larger than 16 MiB")
    record = json.loads(file.read_bytes(), object_pairs_hook=_without_repeats)
    if record.get("version", FORMAT_VERSION) > FORMAT_VERSION:
        raise LrxError(f"{file}: has format version {record['version']}, which needs a newer lrx.")
    _require_keys(record, ("version", "layers"), "it")
    for name, entry in record["layers"].items():
        _require_keys(entry, ("rank", "form"), f"the layer {name}")
    return {name: Pair(e["rank"], Form(e.get("form", "channel").lower())) for name, e in record["layers"].items()}


def _without_repeats(items: list[tuple[str, Any]]) -> dict[str, Any]:
    for key, count in Counter(key for key, _ in items).items():
        if count > 1:
            raise ValueError(f"it has the key {key!r} twice")
    return dict(items)


def _require_keys(record: dict[str, Any], allowed: tuple[str, ...], subject: str) -> None:
    if unknown := sorted(record.keys() - set(allowed)):
        raise ValueError(f"{subject} has the key {unknown[0]!r}, where only {' and '.join(allowed)} are known")
