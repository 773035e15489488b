import pytest

from lrx.core.outputs import Values
from lrx.core.tasks import Task
from lrx.tasks import definition_of


@pytest.mark.parametrize(
    ("shape", "values", "expected"),
    [
        ((10,), Values.UNBOUNDED, [Task.CLASSIFICATION]),
        ((10, 1, 1), Values.DISTRIBUTION, [Task.CLASSIFICATION]),
        ((10,), Values.PROBABILITIES, [Task.MULTILABEL]),
        ((), Values.PROBABILITIES, [Task.BINARY]),
        ((1, 1, 1), Values.PROBABILITIES, [Task.BINARY]),
        ((3, 8, 8), Values.UNBOUNDED, [Task.SEGMENTATION]),
        ((1, 8, 8), Values.PROBABILITIES, [Task.SEGMENTATION]),
        ((1,), Values.UNBOUNDED, []),
        ((1, 8, 8), Values.UNBOUNDED, []),
        ((3, 8, 8), Values.PROBABILITIES, []),
        ((12, 5), Values.UNBOUNDED, []),
        ((10,), Values.FEATURES, []),
    ],
)
def test_an_output_suggests_at_most_one_task_and_that_task_fits_it(shape, values, expected):
    assert [task for task in Task if definition_of(task).is_suggested_by(shape, values)] == expected
    assert all(definition_of(task).fits(shape) for task in expected)
