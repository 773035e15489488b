import pickle

import numpy as np
import pytest

from lrx.core.errors import LrxError
from lrx.core.tasks import Task
from lrx.data.labels.encoder import Labels
from tests.data.opening import everything, noise, opened

TEN = Labels(Task.CLASSIFICATION, 10)
PIXELS = noise(3, 3072)
CLASSES = [9, 0, 4]


def read(path, labels=TEN):
    return everything(opened(path, (3, 32, 32), labels, normalize="none"))


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_python_version(tmp_path, protocol):
    (tmp_path / "test_batch").write_bytes(pickle.dumps({b"data": PIXELS, b"labels": CLASSES}, protocol))
    x, y = read(tmp_path / "test_batch")
    np.testing.assert_array_equal(x, PIXELS.reshape(3, 3, 32, 32))
    assert y.tolist() == CLASSES


def test_a_binary_folder_gives_the_test_batch_for_scoring_and_the_others_otherwise(tmp_path):
    rows = np.column_stack([CLASSES, PIXELS]).astype(np.uint8)
    for row, name in zip(rows, ["data_batch_1.bin", "data_batch_2.bin", "test_batch.bin"], strict=True):
        row.tofile(tmp_path / name)
    assert read(tmp_path)[1].tolist() == [4]
    np.testing.assert_array_equal(read(tmp_path, None)[0], PIXELS[:2].reshape(2, 3, 32, 32))
    rows[0, :-1].tofile(tmp_path / "test_batch.bin")
    with pytest.raises(LrxError, match="not a whole CIFAR-10 batch"):
        read(tmp_path)


def test_a_pickle_that_would_write_a_file_is_not_run(tmp_path):
    class Writer:
        def __reduce__(self):
            return open, (str(tmp_path / "written"), "w")

    (tmp_path / "data_batch_1").write_bytes(pickle.dumps({b"data": Writer()}))
    with pytest.raises(LrxError, match="it would run"):
        read(tmp_path)
    assert not (tmp_path / "written").exists()
