"""The columns of scores. They are whichever fields `Accuracy` and `Closeness` have."""

from dataclasses import fields

from lrx.evaluate.scores import Accuracy, Closeness


def accuracy(result: Accuracy) -> dict[str, float]:
    return _measured(result, Accuracy)


def closeness(result: Closeness) -> dict[str, float]:
    return _measured(result, Closeness)


def _measured(result: object, kind: type) -> dict[str, float]:
    values = {field.name: getattr(result, field.name) for field in fields(kind)}
    return {name: value for name, value in values.items() if value is not None}
