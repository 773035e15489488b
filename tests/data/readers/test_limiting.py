import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, TensorDataset

from lrx.core.errors import LrxError
from tests.data.opening import THREE_CLASSES, dots, everything, opened

Y = np.repeat([0, 1, 2], [30, 20, 10])
X = np.arange(60, dtype=np.float32)[:, None]


def source(kind, folder, y):
    """Sixty inputs whose value is their row number, and the options that read them."""
    images = {"shape": (1, 1, 1), "normalize": "none"}
    if kind in ("folders", "list"):
        names = [f"{label}/{row:02}.png" if kind == "folders" else f"{row}.png" for row, label in enumerate(y)]
        dots(folder, *names)
        if kind == "folders":
            return folder, images
        (folder / "l.csv").write_text("".join(f"{name},{label}\n" for name, label in zip(names, y, strict=True)))
        return folder / "l.csv", images
    if kind == "table":
        np.savetxt(folder / "t.csv", np.column_stack([X, y]), delimiter=",", header="a,y")
        return folder / "t.csv", {"shape": (1,), "normalize": "none", "target": "y"}
    np.savez_compressed(folder / "a.npz", x=X, y=y)
    in_python = {"one-hot": (X, np.eye(3)[y]), "data set": TensorDataset(torch.tensor(X), torch.tensor(y))}
    return in_python.get(kind, folder / "a.npz"), {"shape": (1,)}


@pytest.mark.parametrize("kind", ["folders", "list", "table", "npz", "one-hot", "data set"])
def test_sorted_data_keeps_its_mix_with_or_without_labels(tmp_path, kind):
    data, options = source(kind, tmp_path, Y)
    x, y = everything(opened(data, labels=THREE_CLASSES, limit=12, **options))
    assert np.bincount(y).tolist() == [6, 4, 2]
    np.testing.assert_array_equal(Y[x.ravel().astype(int)], y)
    np.testing.assert_array_equal(everything(opened(data, limit=12, **options))[0], x)


@pytest.mark.parametrize("kind", ["list", "table", "npz", "one-hot", "data set"])
def test_shuffled_data_keeps_its_first_rows(tmp_path, kind):
    data, options = source(kind, tmp_path, np.random.default_rng(0).permutation(Y))
    assert everything(opened(data, labels=THREE_CLASSES, limit=12, **options))[0].ravel().tolist() == list(range(12))


def test_a_flat_folder_is_mixed_by_its_file_names(tmp_path):
    dots(tmp_path, *(f"{name}.{i}.png" for name in ("cat", "dog") for i in range(10)))
    x, _ = everything(opened(tmp_path, (1, 1, 1), limit=6, normalize="none"))
    assert (x < 10).sum() == 3


def test_a_loader_over_sorted_data_is_refused(tmp_path):
    loader = DataLoader(source("data set", tmp_path, Y)[0], batch_size=4)
    with pytest.raises(LrxError, match="sorted by class"):
        opened(loader, (1,), limit=12)


def test_a_long_shuffled_table_is_not_read_to_its_end(tmp_path):
    rows = "".join(f"{row},{row % 3}\n" for row in range(1500))
    (tmp_path / "t.csv").write_text(f"a,y\n{rows}1,2,3\n")
    x, y = everything(opened(tmp_path / "t.csv", (1,), THREE_CLASSES, 4, normalize="none", target="y"))
    assert (x.ravel().tolist(), y.tolist()) == ([0, 1, 2, 3], [0, 1, 2, 0])
