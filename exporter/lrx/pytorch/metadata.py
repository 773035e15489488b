"""What the exported file says about its data."""

import json
from collections.abc import Mapping

from lrx.core.errors import LrxError
from lrx.core.preprocessing import METADATA_KEY, Preprocessing
from lrx.core.tasks import Task
from lrx.pytorch.trials import Trial


def metadata(preprocessing: Preprocessing, task: Task | None, shapes: Mapping[str, list[int]]) -> dict[str, str]:
    entries = {METADATA_KEY: preprocessing.to_json(), "lrx.input_shapes": json.dumps(shapes)}
    return entries | ({"lrx.task": task.value} if task else {})


def require_fit(named: Preprocessing, trial: Trial) -> None:
    """Refuse now what every later command would."""
    row, answer = next(iter(trial.inputs.values())).shape[1:], next(iter(trial.outputs.values())).shape[1:]
    outputs = {*answer[:1], *answer[-1:]} or {1}
    if named.classes and len(named.classes) not in outputs | ({2} if outputs == {1} else set()):
        raise LrxError(f"--classes: names {len(named.classes)} classes, but the model's output is {list(answer)}.")
    if named.columns and len(named.columns) != row.numel():
        raise LrxError(
            f"The table has {len(named.columns)} feature columns, but the model takes {row.numel()}. "
            "Check --columns, --target and --standardize."
        )
    for flag, values in (("--mean", named.mean), ("--std", named.std)):
        if values and len(values) not in (1, *row[:1], *row[-1:], row.numel()):
            raise LrxError(
                f"{flag}: has {len(values)} values, but the model's input is {list(row)}. Give one a channel."
            )
