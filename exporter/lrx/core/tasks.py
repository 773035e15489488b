"""The names of the tasks. `lrx.tasks` has a module of the same name for each."""

from enum import StrEnum
from typing import Self

from lrx.core.errors import LrxError

TASK_KEY = "lrx.task"  # in a model's metadata


class Choice(StrEnum):
    """One of a fixed set of words that users type."""

    @classmethod
    def named(cls, text: str) -> Self:
        try:
            return cls(text.lower().replace("-", ""))
        except ValueError:
            raise LrxError(f"--{cls.__name__.lower()} {text}: expected one of {', '.join(cls)}.") from None


class Task(Choice):
    CLASSIFICATION = "classification"  # [N, classes], softmax
    BINARY = "binary"  # [N] or [N, 1], sigmoid
    MULTILABEL = "multilabel"  # [N, labels], a sigmoid each
    SEGMENTATION = "segmentation"  # [N, classes, ...], a softmax at each position
    REGRESSION = "regression"  # [N] or [N, outputs]
    TOKENS = "tokens"  # [N, positions, classes], a softmax at each position
    EMBEDDING = "embedding"  # [N, features], compared by cosine
    DETECTION = "detection"  # boxes, each with a class and a score
    RAW = "raw"  # any outputs, compared number by number
