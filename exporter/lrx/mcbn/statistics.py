"""The statistics file: an .npz without pickles. docs/formats.md describes its keys."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lrx.core import provenance
from lrx.core.errors import LrxError
from lrx.core.files import PathLike, atomic
from lrx.core.tasks import Task
from lrx.core.tensors import Feeds
from lrx.data.readers.numpy_files import read_npz
from lrx.graph.layers import Norm, find_norms
from lrx.graph.model import Model
from lrx.mcbn.bank import Bank
from lrx.mcbn.fast_draws import Influence
from lrx.mcbn.holdout_entries import (
    holdout_entries,
    int8_entries,
    novelty_entries,
    read_holdout,
    read_int8,
    read_novelty,
)
from lrx.mcbn.holdout_results import HoldoutResults
from lrx.mcbn.templates import Int8Plan
from lrx.passes.fingerprint import fingerprint
from lrx.passes.novelty import NoveltyTables

FORMAT_VERSION = 3


@dataclass(frozen=True, eq=False)
class Statistics:
    bank: Bank  # empty for a model without BatchNorm
    influence: Influence
    batch_size: int
    centred: bool
    task: Task | None = None  # the one that `record` was given
    holdout: HoldoutResults | None = None
    novelty: NoveltyTables | None = None
    int8: Int8Plan | None = None


def write_statistics(statistics: Statistics, model: Model, path: Path, origin: str | None = None) -> None:
    arrays = statistics.bank.feeds()
    header: dict[str, object] = {
        "names": np.array(list(arrays), str),
        "format_version": FORMAT_VERSION,
        "fingerprint": fingerprint(model),
        provenance.ARRAY_KEY: origin,
        "batch_size": statistics.batch_size,
        "influence_loads": statistics.influence.loads,
        "influence_axes": statistics.influence.axes,
        "usual_spread": statistics.influence.spread,
        "centred": statistics.centred,
        "task": statistics.task and str(statistics.task),
    }
    header |= holdout_entries(statistics.holdout) if statistics.holdout else {}
    header |= novelty_entries(statistics.novelty) if statistics.novelty else {}
    header |= int8_entries(statistics.int8) if statistics.int8 else {}
    write_arrays(arrays | {key: np.asarray(value) for key, value in header.items() if value is not None}, path)


def write_arrays(arrays: Feeds, path: Path) -> None:
    with atomic(path) as staged, staged.open("wb") as out:
        np.savez(out, allow_pickle=False, **arrays)


def read_statistics(path: PathLike, model: Model, exposed: list[Norm] | None) -> Statistics:
    """The statistics of the plain `model`. If it came from an MCBN model, they must cover its `exposed` norms."""
    arrays = read_npz(path)
    try:
        if int(arrays["format_version"]) > FORMAT_VERSION:
            raise LrxError(f"{path}: has format version {arrays['format_version']}, which needs a newer lrx.")
        if str(arrays["fingerprint"]) != fingerprint(model):
            raise LrxError(
                f"{path}: was recorded from another model: the weights differ, as they do after compression. "
                "Run `lrx record` on this one."
            )
        bank = _bank(path, arrays, model, exposed)
        return Statistics(
            bank,
            _influence(arrays, len(bank)),
            int(arrays["batch_size"]),
            bool(arrays["centred"]),
            Task(str(arrays["task"])) if "task" in arrays else None,
            read_holdout(arrays, len(bank)) if "holdout_task" in arrays else None,
            read_novelty(arrays, model) if "novelty_probes" in arrays else None,
            read_int8(arrays, model) if "int8" in arrays else None,
        )
    except (LookupError, ValueError, TypeError, AttributeError) as error:
        raise LrxError(
            f"{path}: is not a statistics file, or is damaged ({error}). `lrx record` writes one."
        ) from error


def _bank(path: PathLike, arrays: Feeds, model: Model, exposed: list[Norm] | None) -> Bank:
    names = set(arrays["names"].tolist())
    norms = exposed or [norm for norm in find_norms(model) if norm.keys[0] in names]
    if names != {key for norm in norms for key in norm.keys}:
        raise LrxError(
            f"{path}: covers other BatchNorm layers ({len(names) // 2}) than this model samples ({len(norms)}). "
            "Run `lrx record` on this model."
        )
    if not norms:
        return Bank.empty()
    bank = Bank.from_feeds(norms, arrays)
    shapes = {(arrays[key].ndim, arrays[key].shape[-1] - norm.channels) for norm in norms for key in norm.keys}
    if shapes != {(2, 0)} or not (np.isfinite(bank.mean + bank.var).all() and (bank.var >= 0).all()):
        raise ValueError("its draws are not valid means and variances")
    return bank


def _influence(arrays: Feeds, draws: int) -> Influence:
    if int(arrays["format_version"]) < 3:
        return Influence.from_gram(arrays["influence"].reshape(draws, draws))
    loads = arrays["influence_loads"]
    return Influence(loads, arrays["influence_axes"].reshape(len(loads), draws), arrays["usual_spread"])
