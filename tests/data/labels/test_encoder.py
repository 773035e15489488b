import numpy as np
import pytest

from lrx.core.errors import LrxError
from lrx.core.tasks import Task
from lrx.data.labels.encoder import Labels, NotClassLabels
from tests.data.opening import everything, opened


def encoded(y, task, count, **named):
    return everything(opened((np.ones((len(y), 1)), y), (1,), Labels(Task(task), count), **named))[1]


@pytest.mark.parametrize(
    ("y", "task", "count", "expected"),
    [
        ([[2.0], [0.0]], "classification", 3, [2, 0]),
        ([[0, 0, 1], [1, 0, 0]], "classification", 3, [2, 0]),
        ([True, False], "binary", 1, [1, 0]),
        ([[1.0, 1.0], [0.0, 1.0]], "multilabel", 2, [[1, 1], [0, 1]]),
        ([[[[0, 255], [-100, 2]]]], "segmentation", 3, [[[0, -1], [-1, 2]]]),
        ([3, 4], "regression", 1, [[3.0], [4.0]]),
    ],
)
def test_each_task_has_one_form(y, task, count, expected):
    np.testing.assert_array_equal(encoded(y, task, count), np.array(expected), strict=True)


def test_names_in_arrays():
    assert encoded(np.array([b"DOG", b"cat"]), "binary", 1, classes=("cat", "dog")).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("y", "task", "message"),
    [
        ([0, -1], "classification", "row 1: the label -1 is out of range"),
        ([0.5], "classification", "--task regression"),
        ([[0, 1, 0], [1, 1, 0]], "classification", "row 1: .*--task multilabel"),
        (["cat"], "classification", "--classes"),
        ([2], "binary", "0 to 1"),
        ([[0, 2, 1]], "multilabel", "not 0 or 1"),
        ([[[0, 3], [0, 0]]], "segmentation", "the label 3 is out of range"),
        ([1], "segmentation", "takes a mask"),
        ([[1, 2, np.nan]], "regression", "not a finite number"),
        ([1.5], "regression", "needs 3"),
    ],
)
def test_labels_that_do_not_fit_are_named(y, task, message):
    with pytest.raises(LrxError, match=message):
        encoded(y, task, 3)


def test_a_class_list_of_another_length_is_refused():
    with pytest.raises(LrxError, match="lists 2 names"):
        encoded([0], "classification", 3, classes=("a", "b"))


@pytest.mark.parametrize("y", [[0.5, 1.0], [[1, 1, 0], [0, 1, 0]], [[0.2, -1.0, 3.0]], [[[0, 1], [2, 0]]]])
def test_labels_of_another_task_ask_for_it(y):
    with pytest.raises(NotClassLabels, match="--task"):
        encoded(y, "classification", 3)
