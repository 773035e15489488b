"""Short ways to open data in a test."""

import numpy as np
from PIL import Image

from lrx.core.preprocessing import Preprocessing
from lrx.core.tasks import Task
from lrx.core.tensors import TensorSpec
from lrx.data.labels.encoder import Labels
from lrx.data.options import DataOptions
from lrx.data.sources import open_data

THREE_CLASSES = Labels(Task.CLASSIFICATION, 3)


def spec(*shape, name="input", dtype="float32"):
    return TensorSpec(name, np.dtype(dtype), (None, *shape))


def opened(source, shape, labels=None, limit=None, **named):
    return open_data(source, [spec(*shape)], Preprocessing(**named), DataOptions(limit=limit), labels=labels)


def everything(data, size=4):
    """All inputs and labels, as two arrays."""
    batches = list(data.batches(size))
    labels = np.concatenate([batch.labels for batch in batches]) if data.labelled else None
    return np.concatenate([batch.inputs["input"] for batch in batches]), labels


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def dots(folder, *names):
    """One-pixel images whose value is their place in `names`."""
    for value, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (1, 1), value).save(folder / name)


def read_dots(source, labels=THREE_CLASSES, **named):
    x, y = everything(opened(source, (1, 1, 1), labels, normalize="none", **named))
    return x.ravel().tolist(), None if y is None else y.tolist()
