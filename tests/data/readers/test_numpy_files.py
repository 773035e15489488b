import tracemalloc
import zipfile

import numpy as np
import pytest

from lrx.core.errors import LrxError
from lrx.core.preprocessing import Preprocessing
from lrx.data.readers import numpy_files
from lrx.data.readers.numpy_files import read_npz
from lrx.data.sources import open_data
from tests.data.opening import THREE_CLASSES, everything, noise, opened, spec


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("limit", [None, 5])
def test_npz_gives_what_numpy_saved(tmp_path, save, order, limit):
    x = noise(11, 2, 5).astype(">f8", order=order)
    y = np.arange(11) % 3
    save(tmp_path / "a.npz", X=x, Y=y)
    data = opened(tmp_path / "a.npz", (2, 5), THREE_CLASSES, limit)
    found, labels = everything(data)
    np.testing.assert_array_equal(found, x[:limit].astype(np.float32), strict=True)
    np.testing.assert_array_equal(labels, y[:limit])
    batch = next(data.shuffled(4, 4, np.random.default_rng(0)))
    np.testing.assert_array_equal(batch.inputs["input"], x[list(map(int, batch.names))])
    np.testing.assert_array_equal(read_npz(tmp_path / "a.npz")["X"], x)


@pytest.mark.parametrize("order", ["C", "F"])
def test_npy(tmp_path, order):
    np.save(tmp_path / "a.npy", x := noise(7, 3).astype(np.float32, order=order))
    np.testing.assert_array_equal(everything(opened(tmp_path / "a.npy", (3,)))[0], x)


def test_named_inputs_take_the_models_dtypes(tmp_path):
    ids = np.arange(6, dtype=np.int32).reshape(2, 3)
    mask = np.ones((2, 3), np.uint8)
    np.savez(tmp_path / "a.npz", mask=mask, ids=ids, labels=[2, 0])
    specs = [spec(None, name="ids", dtype="int64"), spec(None, name="mask")]
    (batch,) = open_data(tmp_path / "a.npz", specs, Preprocessing(), labels=THREE_CLASSES).batches(8)
    np.testing.assert_array_equal(batch.inputs["ids"], ids.astype(np.int64), strict=True)
    np.testing.assert_array_equal(batch.inputs["mask"], mask.astype(np.float32), strict=True)
    assert batch.labels.tolist() == [2, 0]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_a_large_archive_is_not_loaded_whole(tmp_path, save):
    x = np.zeros((1024, 16384), np.float32)
    save(tmp_path / "a.npz", x=x)
    tracemalloc.start()
    count = sum(map(len, opened(tmp_path / "a.npz", (16384,)).batches(8)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 1024
    assert peak < x.nbytes / 2


@pytest.mark.parametrize("read", [read_npz, lambda path: opened(path, (3,))])
def test_bad_archives_are_refused(tmp_path, monkeypatch, read):
    path = tmp_path / "a.npz"
    np.savez(path, x=np.array([{}], object))
    with pytest.raises(LrxError, match="pickled"):
        read(path)
    np.savez_compressed(path, x=np.zeros((1000, 3)))
    whole = path.read_bytes()
    path.write_bytes(whole[:-40])
    with pytest.raises(LrxError, match="cut short"):
        read(path)
    with zipfile.ZipFile(path, "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (10**12, 3)})
    with pytest.raises(LrxError, match="too few bytes"):
        read(path)
    path.write_bytes(whole)
    monkeypatch.setattr(numpy_files, "MAX_LOADED_BYTES", 1000)
    monkeypatch.setattr(numpy_files, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(LrxError, match="the limit is"):
        read(path)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": np.ones((2, 3)), "b": np.ones((2, 3))}, "holds a, b. Expected x or input"),
        ({"x": np.ones((2, 3)), "y": [0]}, "x has 2, y has 1"),
        ({"x": np.ones((2, 4))}, r"shape \[4\]"),
        ({"x": np.ones((0, 3))}, "at least one"),
        ({"x": [[1, 2, 3], [1, np.nan, 3]]}, "row 1 holds nan"),
        ({"x": [[1, 2, 1e300]]}, "row 0 holds 1e"),
        ({"x": np.ones((2, 3), np.uint8)}, "--normalize"),
    ],
)
def test_wrong_contents_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(LrxError, match=message):
        everything(opened(tmp_path / "a.npz", (3,), THREE_CLASSES))
