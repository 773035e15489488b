"""Labels as people give them, checked and put in the one form that each task's metrics take."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.tasks import Task
from lrx.core.tensors import Array
from lrx.data.labels.class_index import ClassIndex
from lrx.data.tabular.numbers import is_truth_value

IGNORE = -1
VOID = 255  # the masks of Pascal VOC and Cityscapes mark unlabelled pixels so

Where = Callable[[int], str]


class NotClassLabels(LrxError):
    """The task takes one class for each input, and the labels are something else: values, masks or several classes."""


@dataclass(frozen=True)
class Labels:
    """What the caller needs. `count` is the number of classes, labels or regression outputs, if known."""

    task: Task
    count: int | None


class LabelEncoder:
    """Gives int64 [N] (classification, binary), 0/1 [N, count] (multilabel), [N, ...] (masks) or float64 [N, count]."""

    def __init__(
        self, labels: Labels, classes: Sequence[str] | None, first_label: int | None = None, ignored: int | None = None
    ) -> None:
        if ignored is not None and labels.task is not Task.SEGMENTATION:
            raise LrxError(f"--ignore-label: is for segmentation masks, but the task is {labels.task}. Leave it out.")
        self.ignored = ignored
        self.task = labels.task
        self.count = 2 if labels.task is Task.BINARY else labels.count
        self.classes = ClassIndex(classes) if classes and labels.task is not Task.REGRESSION else None
        # Where classes are named by numbers (grades 3 to 8, say), a number in a text file is a name, never an index.
        self._numbered = any(name.lstrip("+-").isdecimal() for name in classes or ())
        by_class = labels.task in (Task.CLASSIFICATION, Task.BINARY)
        self.counts_from_one = by_class and first_label == 1 and not self._numbered
        if classes and self.classes and self.count not in (None, len(classes)):
            if labels.task is not Task.BINARY or len(classes) > 1:
                raise LrxError(
                    f"--classes: lists {len(classes)} names, from {classes[0]!r} to {classes[-1]!r}, but the model has "
                    f"{self.count} classes. List one for each, in the order of the outputs, and nothing else."
                )
            self.classes = None  # the name of a single logit does not say what the other class is called

    def __call__(self, values: Array, where: Where) -> Array:
        """`where` says, for a message, where a row of `values` came from."""
        if self.task is Task.DETECTION:
            raise LrxError(f"{where(0)}: has a label, but detection takes boxes. Give a COCO JSON file, or no labels.")
        if values.dtype.kind in "SUO":
            values = self._from_text(
                np.char.decode(values, errors="replace") if values.dtype.kind == "S" else values, where
            )
        if values.dtype.kind not in "fiub":
            raise LrxError(f"{where(0)}: the labels are {values.dtype} values. Give numbers or class names.")
        _require(np.isfinite(values), values, where, "is not a finite number. Correct or remove that row.")
        if self.task is Task.REGRESSION:
            return self._matrix(values, where).astype(np.float64)
        if values.dtype.kind == "f":
            problem = (
                f"is not a whole number, as {self.task} needs. If the model predicts values, add --task regression."
            )
            error = NotClassLabels if self.task is Task.CLASSIFICATION else LrxError
            _require(values == np.rint(values), values, where, problem, error)
        if self.task is Task.MULTILABEL:
            values = self._matrix(values, where)
            _require((values == 0) | (values == 1), values, where, "is not 0 or 1, as --task multilabel needs.")
            return values.astype(np.int64)
        if self.task is Task.SEGMENTATION:
            return self._masks(values, where)
        if self.task is Task.TOKENS:
            return self._positions(values, where)
        return self._in_range(self._indices(values, where), 0, where)

    def from_file(self, texts: Array, where: Where) -> Array:
        """All of a file's labels, [N, columns]. If the class list counts from 1, so do they, unless one is 0."""
        if self.counts_from_one and texts.shape[1] == 1:
            numbers = {word: _number(word) for word in set(texts.flat) if not is_truth_value(word)}
            if 0 not in numbers.values():
                last = self.count or math.inf
                texts = texts.copy()
                for row, word in enumerate(texts[:, 0]):
                    number = numbers.get(word)
                    if number is not None and number.is_integer():
                        if not 1 <= number <= last:
                            raise LrxError(
                                f"{where(row)}: the label {word} is out of range: the class list counts from 1 to "
                                f"{last}. Correct the label, or give the right list with --classes."
                            )
                        texts[row, 0] = str(number - 1)
        return self(texts, where)

    def require_zero(self, values: Array, title: str) -> None:
        """Numbers in arrays are indices, but beside a class list that counts from 1, only a 0 shows that they are."""
        if values.dtype.kind in "fiu" and values.all():
            raise LrxError(
                f"{title}: no label is 0 and the class list counts from 1, but labels in arrays count from 0. "
                "Subtract 1 from them or, if they do count from 0, give --classes a list without numbers."
            )

    def _from_text(self, texts: Array, where: Where) -> Array:
        words = [str(text).strip() for text in texts.flat]
        if self.task is Task.REGRESSION and "_" not in "".join(words):
            with suppress(ValueError):  # the loop below names the label that is no number
                return np.array(words, np.float64).reshape(texts.shape)
        width = len(words) // len(texts)
        first = {word: place // width for place, word in reversed(list(enumerate(words)))}
        numbers = {word: self._value(word, where(first[word])) for word in sorted(first, key=first.__getitem__)}
        return np.array([numbers[word] for word in words], np.float64).reshape(texts.shape)

    def _value(self, word: str, where: str) -> float:
        if not word:
            raise LrxError(f"{where}: has no label. Add one, or remove that row.")
        number = _number(word)
        by_class = self.task in (Task.CLASSIFICATION, Task.BINARY)
        if by_class and self.classes and (number is None or self._numbered or word in self.classes):
            whole = word if word in self.classes or number is None else f"{number:.15g}"  # pandas writes 3 as 3.0
            return self.classes.find(whole, where)
        if number is None:
            way = _NAME_THE_CLASSES if by_class else f"{self.task.capitalize()} takes numbers: check --task."
            raise LrxError(f"{where}: the label {word[:80]!r} is not a number. {way}")
        return number

    def _matrix(self, values: Array, where: Where) -> Array:
        matrix = values.reshape(len(values), -1)
        if self.count not in (None, matrix.shape[1]):
            raise LrxError(
                f"{where(0)}: has {matrix.shape[1]} label value(s), but {self.task} with this model needs "
                f"{self.count}. Give one for each output, or choose another --task."
            )
        return matrix

    def _indices(self, values: Array, where: Where) -> Array:
        if values.size == len(values):
            return values.reshape(-1)
        if values.ndim > 2 or self.count not in (None, values.shape[1]):
            raise NotClassLabels(
                f"{where(0)}: the label has the shape {list(values.shape[1:])}, but {self.task} takes one class for "
                "each input. Give class indices, or choose another --task."
            )
        one_hot = ((values == 0) | (values == 1)).all(axis=1) & (values.sum(axis=1) == 1)
        if not one_hot.all():
            raise NotClassLabels(
                f"{where(int(one_hot.argmin()))}: the label is not one-hot. "
                "For several labels on each input, add --task multilabel; for values, --task regression."
            )
        return values.argmax(axis=1)

    def _masks(self, values: Array, where: Where) -> Array:
        if values.ndim < 2:
            raise LrxError(f"{where(0)}: has one label, but segmentation takes a mask. Give masks, or another --task.")
        if values.ndim > 2 and 1 in (values.shape[1], values.shape[-1]):
            values = values.squeeze(1 if values.shape[1] == 1 else -1)
        masks: Array = values.astype(np.int16 if values.dtype == np.uint8 else np.int64)  # narrow is quicker
        masks[(masks < 0) | ((masks == VOID) & ((self.count or 0) <= VOID))] = IGNORE
        if self.ignored is not None:
            masks[masks == self.ignored] = IGNORE
        return self._in_range(masks, IGNORE, where)

    def _positions(self, values: Array, where: Where) -> Array:
        if values.ndim != 2:
            raise LrxError(f"{where(0)}: --task tokens takes a label for each position. Give labels [N, positions].")
        return self._in_range(np.maximum(values.astype(np.int64), IGNORE), IGNORE, where)

    def _in_range(self, values: Array, least: int, where: Where) -> Array:
        classes = f"0 to {self.count - 1}" if self.count else "numbered from 0"
        problem = f"is out of range: the model's classes are {classes}. Correct the labels, or check --task."
        if least == IGNORE:
            problem += " If it marks unlabelled pixels, name it with --ignore-label."
        if least == 0 and values.min() > 0 and values.max() == self.count:
            problem += " If they count from 1, subtract 1, or for a file give --classes a list numbered from 1."
        _require((values >= least) & (values < (self.count or math.inf)), values, where, problem)
        return values.astype(np.int64)


_NAME_THE_CLASSES = "For class names, add --classes FILE, with one name on each line in the order of the outputs."


def _number(word: str) -> float | None:
    try:
        return None if "_" in word else float({"true": "1", "false": "0"}.get(word.lower(), word))
    except ValueError:
        return None


def _require(good: Array, values: Array, where: Where, problem: str, error: type[LrxError] = LrxError) -> None:
    if not good.all():
        place = np.unravel_index(good.argmin(), good.shape)
        raise error(f"{where(int(place[0]))}: the label {float(values[place]):.10g} {problem}")
