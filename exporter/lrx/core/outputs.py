"""One description of the output that a model is judged by."""

from dataclasses import dataclass
from enum import StrEnum

from lrx.core.tasks import Task

Shape = tuple[int, ...]


class Values(StrEnum):
    """What the numbers in an output are."""

    UNBOUNDED = "unbounded"  # logits, log-probabilities or predicted values
    DISTRIBUTION = "distribution"  # probabilities that sum to 1 along the class axis, as after a softmax
    PROBABILITIES = "probabilities"  # each between 0 and 1 on its own, as after a sigmoid
    FEATURES = "features"  # normalised vectors, which predict nothing


@dataclass(frozen=True)
class OutputSpec:
    name: str
    shape: Shape  # for one input
    values: Values
    class_axis: int  # counting the batch as axis 0
    task: Task | None  # None for an output that is no prediction, or where the task cannot be told
    assumed: bool = False  # whether the task rests on the output's shape alone
