"""Data that is already in Python: arrays, tuples, dicts, map-style data sets and iterables of batches."""

import sys
from collections.abc import Iterable, Iterator, Mapping, Sized
from contextlib import suppress
from itertools import chain
from typing import Any

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tensors import Array
from lrx.data.batch import Batch, Rows, Stream, row_names
from lrx.data.names import listed
from lrx.data.readers.arrays import array_batch, array_rows, as_array, class_groupings, common_length, match_keys
from lrx.data.readers.context import ReadContext


def object_source(source: Any, context: ReadContext) -> Rows | Stream:
    if isinstance(source, tuple | Mapping) or hasattr(source, "__array__"):
        inputs, labels, size = _columns(source, context)
        if labels is None and context.limit:
            labels = _unchecked(_split(source, context)[1])
        return array_rows(inputs, labels, size, context)
    streamed = isinstance(source, list) or any(kind.__name__ == "IterableDataset" for kind in type(source).__mro__)
    if hasattr(source, "__getitem__") and hasattr(source, "__len__") and not streamed:
        return _item_rows(source, context)
    if isinstance(source, Iterable):
        _refuse_skewed_limit(source, context)
        return _stream(source, context)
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


def _kept_items(dataset: Any, context: ReadContext) -> Array:
    """The items that --limit keeps. torchvision's data sets and a TensorDataset show their labels without a read."""
    tensors = list(getattr(dataset, "tensors", ()))
    shown = tensors[-1] if len(tensors) > len(context.adapters) else getattr(dataset, "targets", None)
    labels = _unchecked(shown) if context.limit else None
    known = labels is not None and len(labels) == len(dataset)
    return context.kept(len(dataset), class_groupings(labels) if known else ())


def _refuse_skewed_limit(loader: Any, context: ReadContext) -> None:
    """A loader can only be read from its start."""
    in_order = type(getattr(getattr(loader, "batch_sampler", None), "sampler", None)).__name__ == "SequentialSampler"
    if context.limit and in_order and _kept_items(loader.dataset, context)[-1] >= context.limit:
        raise LrxError(
            f"{context.title}: is sorted by class, so its first {context.limit} inputs are no fair sample. "
            "Give its data set instead, from which --limit draws every class."
        )


def _loader_size(source: Any, context: ReadContext) -> int | None:
    """The rows that a torch DataLoader will give, unless code of the user's own decides what a batch holds."""
    torch_data = sys.modules.get("torch.utils.data")  # loaded by whoever made the loader
    if torch_data is None or type(source) is not torch_data.DataLoader:
        return None
    batches = source.batch_sampler
    standard = type(batches) is torch_data.BatchSampler and source.collate_fn is torch_data.default_collate
    if not standard or not isinstance(batches.sampler, Sized):  # an IterableDataset's sampler has no length
        return None
    return context.limited(len(batches) * batches.batch_size if batches.drop_last else len(batches.sampler))


def _split(item: Any, context: ReadContext) -> tuple[dict[str, Any], Any]:
    """What `item` holds for each model input, and its labels or None."""
    if isinstance(item, Mapping):
        keys, label = match_keys(list(item), context)
        return {name: item[key] for name, key in keys.items()}, None if label is None else item[label]
    if not isinstance(item, tuple | list):
        return {context.only_input().spec.name: item}, None
    count = len(context.adapters)
    nested = len(item) in (1, 2) and (isinstance(item[0], Mapping) or (count > 1 and _is_group(item[0], count)))
    if nested:
        inputs = _split(item[0], context)[0]
        rest = item[1:]
    elif len(item) in (count, count + 1):
        inputs = dict(zip(context.adapters, item, strict=False))
        rest = item[count:]
    else:
        raise LrxError(
            f"{context.title}: gives {len(item)} values together. Expected {listed(context.adapters)}, then any labels."
        )
    return inputs, rest[0] if rest else None


def _is_group(values: Any, count: int) -> bool:
    return isinstance(values, tuple | list) and len(values) == count and all(hasattr(v, "shape") for v in values)


def _columns(item: Any, context: ReadContext) -> tuple[dict[str, Any], Any, int]:
    """The inputs, labels and length of a batch. Tensors stay on their device until rows are taken."""
    inputs, labels = _split(item, context)
    labels = labels if context.encoder else None
    inputs = {name: _column(values, context) for name, values in inputs.items()}
    lengths = {name: len(values) for name, values in inputs.items()}
    if labels is not None:
        labels = _column(as_array(labels) if hasattr(labels, "columns") else labels, context)
        lengths["the labels' array"] = len(labels)
    return inputs, labels, common_length(lengths, context)


def _column(values: Any, context: ReadContext) -> Any:
    if hasattr(values, "columns") and context.preprocessing.columns:
        raise LrxError(f"{context.title}: a data frame would miss the model's column scaling. Give it as a CSV file.")
    column = values if hasattr(values, "detach") else as_array(values)
    if column.ndim == 0:
        raise LrxError(f"{context.title}: gives a single {type(values).__name__} where a batch of rows was expected.")
    return column


def _item_rows(dataset: Any, context: ReadContext) -> Rows:
    kept = _kept_items(dataset, context)

    def read(places: Array) -> list[Batch]:
        return [_item(dataset[int(row)], str(row), context) for row in kept[places]]

    return Rows(len(kept), read(np.arange(1))[0].labels is not None, read, thread_safe=False)


def _item(item: Any, name: str, context: ReadContext) -> Batch:
    """One input of a map-style data set, as a batch of one."""
    inputs, label = _split(item, context)
    labels = None if label is None or context.encoder is None else as_array(label)[None]
    image = next(iter(inputs.values()))
    if not hasattr(image, "getbands"):
        return array_batch({key: as_array(value)[None] for key, value in inputs.items()}, labels, (name,), context)
    from lrx.data.preprocessing.images import converted

    adapter = context.only_input()
    where = f"{context.title}: row {name}"
    pixels = adapter.pixels_of(converted(image, adapter.image_channels(), where), name)
    labels = context.encoder(labels, lambda _: where) if context.encoder and labels is not None else None
    return Batch({adapter.spec.name: adapter.from_pixels(pixels[None], (name,))}, labels, (name,))


def _stream(source: Iterable[Any], context: ReadContext) -> Stream:
    """The first pass goes on from the batch that was read to see whether there are labels."""
    started = False

    def begin(problem: str) -> tuple[Batch, Iterator[Batch]]:
        pieces = _pieces(iter(source), context)
        first = next(pieces, None)
        if first is None:
            raise LrxError(f"{context.title}: {problem}")
        return first, pieces

    def start() -> Iterator[Batch]:
        nonlocal started
        if not started:
            started = True
            return chain([first], rest)
        spent = "can be read only once, and this job reads its data again. Give a list of batches or a DataLoader."
        if isinstance(source, Iterator):
            raise LrxError(f"{context.title}: {spent}")
        again, pieces = begin(spent)
        return chain([again], pieces)

    first, rest = begin("gives no batches. If it is a generator, it may have been used up.")
    return Stream(first.labels is not None, start, _loader_size(source, context))


def _pieces(items: Iterator[Any], context: ReadContext) -> Iterator[Batch]:
    done = 0
    labelled = set()
    for item in items:
        inputs, labels, size = _columns(item, context)
        if size == 0:
            continue
        labelled.add(labels is not None)
        if len(labelled) > 1:
            raise LrxError(f"{context.title}: some batches have labels and others do not. Give them to all or none.")
        size = context.limited(done + size) - done
        taken = {name: as_array(values[:size]) for name, values in inputs.items()}
        names = row_names(range(done, done + size))
        yield array_batch(taken, None if labels is None else as_array(labels[:size]), names, context)
        done += size
        if done == context.limit:
            return
