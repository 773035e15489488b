"""Data that is already in Python: arrays, tuples, dicts, map-style data sets and iterables of batches."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tensors import Array
from lrx.data.arrays import array_batch, array_rows, as_array, class_groupings, common_length, match_keys
from lrx.data.batch import Batch, Rows, Stream, row_names
from lrx.data.request import Request
from lrx.data.text import listed


def object_source(source: Any, request: Request) -> Rows | Stream:
    if isinstance(source, tuple | Mapping) or hasattr(source, "__array__"):
        inputs, labels, size = _columns(source, request)
        if labels is None and request.limit:
            labels = _unchecked(_split(source, request)[1])
        return array_rows(inputs, labels, size, request)
    streamed = isinstance(source, list) or any(kind.__name__ == "IterableDataset" for kind in type(source).__mro__)
    if hasattr(source, "__getitem__") and hasattr(source, "__len__") and not streamed:
        return _item_rows(source, request)
    if isinstance(source, Iterable):
        _refuse_skewed_limit(source, request)
        return _stream(source, request)
    raise LrxError(
        f"The data is of type {type(source).__name__}. Give a path, an array, an (x, y) tuple, a dict of arrays, "
        "a data set or an iterable of batches."
    )


def _unchecked(labels: Any) -> Array | None:
    """Labels that only guide --limit, and so cause no error."""
    with suppress(LrxError):
        values = as_array(labels)
        return values if values.ndim else None
    return None


def _kept_items(dataset: Any, request: Request) -> Array:
    """The items that --limit keeps. torchvision's data sets and a TensorDataset show their labels without a read."""
    tensors = list(getattr(dataset, "tensors", ()))
    shown = tensors[-1] if len(tensors) > len(request.intakes) else getattr(dataset, "targets", None)
    labels = _unchecked(shown) if request.limit else None
    known = labels is not None and len(labels) == len(dataset)
    return request.kept(len(dataset), class_groupings(labels) if known else ())


def _refuse_skewed_limit(loader: Any, request: Request) -> None:
    """A loader can only be read from its start."""
    in_order = type(getattr(getattr(loader, "batch_sampler", None), "sampler", None)).__name__ == "SequentialSampler"
    if request.limit and in_order and _kept_items(loader.dataset, request)[-1] >= request.limit:
        raise LrxError(
            f"{request.title}: is sorted by class, so its first {request.limit} inputs are no fair sample. "
            "Give its data set instead, from which --limit draws every class."
        )


def _loader_size(source: Any, request: Request) -> int | None:
    """The rows that a torch DataLoader will give, unless code of the user's own decides what a batch holds."""
    torch_data = sys.modules.get("torch.utils.data")  # loaded by whoever made the loader
    if torch_data is None or type(source) is not torch_data.DataLoader:
        return None
    batches = source.batch_sampler
    standard = type(batches) is torch_data.BatchSampler and source.collate_fn is torch_data.default_collate
    if not standard or not isinstance(batches.sampler, Sized):  # an IterableDataset's sampler has no length
        return None
    return request.limited(len(batches) * batches.batch_size if batches.drop_last else len(batches.sampler))


def _split(item: Any, request: Request) -> tuple[dict[str, Any], Any]:
    """What `item` holds for each model input, and its labels or None."""
    if isinstance(item, Mapping):
        keys, label = match_keys(list(item), request)
        return {name: item[key] for name, key in keys.items()}, None if label is None else item[label]
    if not isinstance(item, tuple | list):
        return {request.only_input().spec.name: item}, None
    count = len(request.intakes)
    nested = len(item) in (1, 2) and (isinstance(item[0], Mapping) or (count > 1 and _is_group(item[0], count)))
    if nested:
        inputs, rest = _split(item[0], request)[0], item[1:]
    elif len(item) in (count, count + 1):
        inputs, rest = dict(zip(request.intakes, item, strict=False)), item[count:]
    else:
        raise LrxError(
            f"{request.title}: gives {len(item)} values together. Expected {listed(request.intakes)}, then any labels."
        )
    return inputs, rest[0] if rest else None


def _is_group(values: Any, count: int) -> bool:
    return isinstance(values, tuple | list) and len(values) == count and all(hasattr(v, "shape") for v in values)


def _columns(item: Any, request: Request) -> tuple[dict[str, Any], Any, int]:
    """The inputs, labels and length of a batch. Tensors stay on their device until rows are taken."""
    inputs, labels = _split(item, request)
    labels = labels if request.encoder else None
    inputs = {name: _column(values, request) for name, values in inputs.items()}
    lengths = {name: len(values) for name, values in inputs.items()}
    if labels is not None:
        labels = _column(as_array(labels) if hasattr(labels, "columns") else labels, request)
        lengths["the labels' array"] = len(labels)
    return inputs, labels, common_length(lengths, request)


def _column(values: Any, request: Request) -> Any:
    if hasattr(values, "columns") and request.preprocessing.columns:
        raise LrxError(f"{request.title}: a data frame would miss the model's column scaling. Give it as a CSV file.")
    column = values if hasattr(values, "detach") else as_array(values)
    if column.ndim == 0:
        raise LrxError(f"{request.title}: gives a single {type(values).__name__} where a batch of rows was expected.")
    return column


def _item_rows(dataset: Any, request: Request) -> Rows:
    kept = _kept_items(dataset, request)

    def read(places: Array) -> list[Batch]:
        return [_item(dataset[int(row)], str(row), request) for row in kept[places]]

    return Rows(len(kept), read(np.arange(1))[0].labels is not None, read, thread_safe=False)


def _item(item: Any, name: str, request: Request) -> Batch:
    """One input of a map-style data set, as a batch of one."""
    inputs, label = _split(item, request)
    labels = None if label is None or request.encoder is None else as_array(label)[None]
    image = next(iter(inputs.values()))
    if not hasattr(image, "getbands"):
        return array_batch({key: as_array(value)[None] for key, value in inputs.items()}, labels, (name,), request)
    from lrx.data.images import converted

    intake, where = request.only_input(), f"{request.title}: row {name}"
    pixels = intake.pixels_of(converted(image, intake.image_channels(), where), name)
    labels = request.encoder(labels, lambda _: where) if request.encoder and labels is not None else None
    return Batch({intake.spec.name: intake.from_pixels(pixels[None], (name,))}, labels, (name,))


def _stream(source: Iterable[Any], request: Request) -> Stream:
    """The first pass goes on from the batch that was read to see whether there are labels."""
    started = False

    def begin(problem: str) -> tuple[Batch, Iterator[Batch]]:
        pieces = _pieces(iter(source), request)
        first = next(pieces, None)
        if first is None:
            raise LrxError(f"{request.title}: {problem}")
        return first, pieces

    def start() -> Iterator[Batch]:
        nonlocal started
        if not started:
            started = True
            return chain([first], rest)
        spent = "can be read only once, and this job reads its data again. Give a list of batches or a DataLoader."
        if isinstance(source, Iterator):
            raise LrxError(f"{request.title}: {spent}")
        again, pieces = begin(spent)
        return chain([again], pieces)

    first, rest = begin("gives no batches. If it is a generator, it may have been used up.")
    return Stream(first.labels is not None, start, _loader_size(source, request))


def _pieces(items: Iterator[Any], request: Request) -> Iterator[Batch]:
    done, labelled = 0, set()
    for item in items:
        inputs, labels, size = _columns(item, request)
        if size == 0:
            continue
        labelled.add(labels is not None)
        if len(labelled) > 1:
            raise LrxError(f"{request.title}: some batches have labels and others do not. Give them to all or none.")
        size = request.limited(done + size) - done
        taken = {name: as_array(values[:size]) for name, values in inputs.items()}
        names = row_names(range(done, done + size))
        yield array_batch(taken, None if labels is None else as_array(labels[:size]), names, request)
        done += size
        if done == request.limit:
            return
