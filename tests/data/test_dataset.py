import subprocess
import sys
from collections import Counter
from itertools import count, product

import numpy as np
import pytest
import torch
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, TensorDataset
from torchvision import transforms
from torchvision.transforms import functional

from lrx.core.errors import LrxError
from tests.data.opening import THREE_CLASSES, everything, noise, opened

X = torch.arange(10.0)[:, None]
Y = torch.arange(10) // 4
SOURCES = {
    "tuple": lambda: (X.clone().requires_grad_(), Y.tolist()),
    "dict": lambda: {"input": X.bfloat16(), "labels": Y},
    "map-style": lambda: TensorDataset(X, Y),
    "loader": lambda: DataLoader(TensorDataset(X, Y), batch_size=3),
    "list": lambda: [{"x": X[:7].numpy(), "y": Y[:7]}, ({"input": X[7:]}, Y[7:])],
}


def rows(batches):
    return [[int(value) for value in batch.inputs["input"][:, 0]] for batch in batches]


@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_gives_the_same_batches_each_time(kind):
    data = opened(SOURCES[kind](), (1,), THREE_CLASSES, limit=9)
    assert rows(data.batches(4)) == rows(data.batches(4)) == [[0, 1, 2, 3], [4, 5, 6, 7], [8]]
    assert everything(data)[1].tolist() == Y[:9].tolist()
    assert list(data.batches(4))[1].names == ("4", "5", "6", "7")


@pytest.mark.parametrize("kind", SOURCES)
def test_random_batches_use_every_row_equally(kind):
    data = opened(SOURCES[kind](), (1,), THREE_CLASSES)
    batches = list(data.random_batches(10, 7, np.random.default_rng(0)))
    drawn = rows(batches)
    assert all(len(set(batch)) == 7 for batch in drawn)
    assert Counter(np.ravel(drawn)) == dict.fromkeys(range(10), 7)
    assert [batch.labels.tolist() for batch in batches] == (np.array(drawn) // 4).tolist()
    assert drawn == rows(data.random_batches(10, 7, np.random.default_rng(0)))
    assert drawn != rows(data.random_batches(10, 7, np.random.default_rng(1)))
    with pytest.raises(LrxError, match="10 inputs, fewer than one batch of 11"):
        data.random_batches(1, 11, np.random.default_rng(0))


@pytest.mark.parametrize("source", [X.numpy(), [X[:6].numpy(), X[6:].numpy()]])
def test_shuffled_rows_are_uniform_over_the_whole_set(source):
    data = opened(source, (1,))
    rng = np.random.default_rng(0)
    counts = Counter(row for _ in range(300) for row in rows(data.shuffled(3, 3, rng))[0])
    assert all(60 < counts[row] < 120 for row in range(10))  # 90 ± 3.8 standard deviations
    assert sorted(np.concatenate(rows(data.shuffled(99, 4, rng)))) == list(range(10))


@pytest.mark.parametrize(
    ("options", "limit", "size"),
    [
        ({"batch_size": 3}, None, 10),
        ({"batch_size": 3}, 4, 4),
        ({"batch_size": 3, "drop_last": True}, 99, 9),
        ({"batch_size": 3, "sampler": [1, 5, 7, 8]}, None, 4),
        ({"batch_sampler": BatchSampler(range(7), 2, drop_last=True)}, None, 6),
    ],
)
def test_a_loader_knows_its_rows(options, limit, size):
    data = opened(DataLoader(TensorDataset(X), **options), (1,), limit=limit)
    assert data.size == len(everything(data)[0]) == size


class Overstated(IterableDataset):
    def __iter__(self):
        return iter(X)

    def __len__(self):
        return 99


@pytest.mark.parametrize(
    "loader",
    [
        DataLoader(Overstated(), batch_size=3),
        DataLoader([X[:7], X[7:]], batch_size=None),
        DataLoader(X, batch_sampler=[[0, 1, 2], [3]]),
        DataLoader(X, batch_size=5, collate_fn=lambda rows: torch.stack(rows[1:])),
    ],
)
def test_a_loader_that_makes_its_own_batches_has_no_size(loader):
    assert opened(loader, (1,)).size is None


def test_a_generator_that_reuses_its_buffer_is_read_once():
    def generate():
        buffer = np.empty((2, 1), np.float32)
        for value in count():
            buffer[:] = value
            yield buffer

    data = opened(generate(), (1,), limit=6)
    assert rows(list(data.batches(2))) == [[0, 0], [1, 1], [2, 2]]
    with pytest.raises(LrxError, match="only once"):
        data.batches(2)


def test_reading_ahead_is_bounded():
    numbers = count()
    batches = opened((np.full((1, 1), float(n)) for n in numbers), (1,)).batches(1)
    assert rows([next(batches)]) == [[0]]
    assert next(numbers) < 6


def test_a_stream_that_changes_its_order_is_refused():
    loader = DataLoader(TensorDataset(X), batch_size=5, shuffle=True, generator=torch.Generator().manual_seed(0))
    data = opened(loader, (1,))
    everything(data)
    with pytest.raises(LrxError, match="shuffling"):
        everything(data)


def test_a_batch_ends_where_the_shape_changes():
    data = opened([np.ones((3, 5)), np.ones((2, 5)), np.ones((2, 7))], (None,))
    assert [batch.inputs["input"].shape for batch in data.batches(4)] == [(4, 5), (1, 5), (2, 7)]


@pytest.mark.parametrize("last", [False, True])
def test_augmentation_gives_torchvisions_padded_crops_and_flips(last):
    pixels = noise(1, 8, 8, 3)
    mean = (0.1, 0.5, 0.9)
    std = (0.2, 0.3, 0.4)
    padded = transforms.Normalize(mean, std)(functional.pad(transforms.ToTensor()(pixels[0]), 1))
    crops = [functional.crop(padded, top, left, 8, 8) for top, left in product(range(3), repeat=2)]
    possible = np.stack([*crops, *map(functional.hflip, crops)])
    data = opened(pixels.repeat(200, 0), (8, 8, 3) if last else (3, 8, 8), mean=mean, std=std)
    (batch,) = data.random_batches(1, 200, np.random.default_rng(0), ("crop", "flip"))
    images = np.moveaxis(batch.inputs["input"], -1 if last else 1, 1)
    distance = np.abs(images[:, None] - possible).max(axis=(2, 3, 4))
    assert distance.min(axis=1).max() < 1e-5
    assert set(distance.argmin(axis=1)) == set(range(18))


@pytest.mark.parametrize(
    ("shape", "name", "message"),
    [((1, 8, 8), "blur", "expected crop"), ((8,), "flip", "an image"), ((1, 8, 8), "crop", "--normalize")],
)
def test_augmentation_that_cannot_apply_is_refused(shape, name, message):
    with pytest.raises(LrxError, match=message):
        opened(np.ones((2, *shape)), shape).random_batches(1, 2, np.random.default_rng(0), [name])


def test_importing_loads_no_heavy_library():
    heavy = {"torch", "onnx", "PIL", "scipy", "pandas", "pyarrow"}
    code = f"import sys, lrx.data.sources; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
