"""Any number of labels for each input. The head gives the logits [N, labels].

Each label is a choice between two classes, whose logits are 0 and z. A prediction set is to hold all of an
input's labels.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.outputs import OutputSpec, Shape, Values
from lrx.core.preprocessing import Preprocessing
from lrx.core.tensors import Array, Feeds
from lrx.graph.editor import GraphEditor
from lrx.metrics.conformal import Coverage, set_coverage
from lrx.metrics.fitting import some_choices
from lrx.tasks.judged_by_iou import JudgedByIou
from lrx.tasks.logits import flattened, logits_of
from lrx.tasks.prediction import Columns, Summary, numbered_columns

_ZERO_AND_Z = np.array([0, 1], np.float32)


class Multilabel(JudgedByIou):
    can_mix_passes = True

    def fits(self, shape: Shape) -> bool:
        return math.prod(shape) == max(shape, default=1)

    def is_suggested_by(self, shape: Shape, values: Values) -> bool:
        return values is Values.PROBABILITIES and 1 < math.prod(shape) == shape[0]

    def head(self, editor: GraphEditor, output: gs.Tensor, spec: OutputSpec, record: Preprocessing) -> gs.Variable:
        return flattened(editor, logits_of(editor, output, spec, sigmoid=True), spec)

    def head_rank(self, spec: OutputSpec) -> int:
        return 2

    def logit_rows(self, logits: Array) -> Array:
        return logits.reshape(-1, 1) * _ZERO_AND_Z

    def log_of_probs(self, probs: Array) -> Array:
        present = probs.astype(np.float64).ravel()
        both = np.stack([1 - present, present], axis=1)
        return np.log(np.maximum(both, 2.0**-25))  # float32 cannot hold a smaller 1 − p

    def predicted(self, output: Array) -> Array:
        return output > 0

    def overlaps(self, output: Array, labels: Array) -> Array:
        predicted = self.predicted(output)
        return np.stack([predicted & (labels > 0), predicted | (labels > 0)], axis=1).astype(np.int64)

    def same_labels(self, labels: Array, other: Array, order: Array) -> bool:
        return np.array_equal(labels, other[:, order])

    def summary_nodes(self, editor: GraphEditor, logits: gs.Tensor, rank: int) -> list[gs.Variable]:
        pairs = editor.op("Mul", editor.along("Unsqueeze", logits, [rank + 1]), _ZERO_AND_Z)
        probs, *uncertainties = super().summary_nodes(editor, pairs, rank)
        return [editor.op("Gather", probs, np.array(1, np.int64), axis=-1), *uncertainties]

    def uncertainty_rank(self, rank: int) -> int:
        return rank

    def labelled_choices(self, passes: Array, labels: Array) -> tuple[Array, Array]:
        logits, truth = some_choices(passes[:, :, None], labels)
        return logits * _ZERO_AND_Z, truth

    def nonconformity(
        self, unfitted: Feeds, unsampled: Array, labels: Array, summary: Summary, rng: np.random.Generator
    ) -> Array:
        return -np.where(labels > 0, unfitted["probs"], 1).min(axis=1, keepdims=True)

    def coverage(self, results: Feeds, labels: Array | None) -> Coverage:
        sets = results["prediction_set"]
        if labels is None:
            return set_coverage(sets.sum(axis=1))
        by_label = set_coverage(sets.sum(axis=1), sets[labels > 0], np.nonzero(labels > 0)[1])
        return replace(by_label, achieved=float(100 * (sets | (labels <= 0)).all(axis=1).mean()))

    def prediction_columns(self, probs: Array, classes: Sequence[str] | None) -> Columns:
        return numbered_columns("probability", probs)


DEFINITION = Multilabel()
