"""One module for each task, holding all that is particular to it.

To add a task, give it a name in `lrx.core.tasks.Task` and write the module of that name, with a `DEFINITION`. If it
brings a new metric, add that field to `Accuracy` or `Closeness` in `lrx.evaluate.scores`.
"""

from importlib import import_module

from lrx.core.tasks import Task
from lrx.tasks.base import TaskDefinition


def definition_of(task: Task | None) -> TaskDefinition:
    """An output without a task gets the base definition, which compares raw values and nothing else."""
    if task is None:
        return TaskDefinition()
    definition: TaskDefinition = import_module(f"lrx.tasks.{task}").DEFINITION
    return definition
