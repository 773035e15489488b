"""One class for each input. The head gives the logits [N, classes], and the drop is in points of top-1."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.drop import UNSEEN_CHANGES
from lrx.core.outputs import OutputSpec, Shape, Values
from lrx.core.preprocessing import Preprocessing
from lrx.core.tensors import Array
from lrx.graph.editor import GraphEditor
from lrx.tasks.categorical import Categorical
from lrx.tasks.logits import flattened, logits_of
from lrx.tasks.prediction import Columns


class Classification(Categorical):
    has_top5 = True
    can_mix_passes = True

    def fits(self, shape: Shape) -> bool:
        return math.prod(shape) > 1 and math.prod(shape) == max(shape)

    def is_suggested_by(self, shape: Shape, values: Values) -> bool:
        return values in (Values.UNBOUNDED, Values.DISTRIBUTION) and 1 < math.prod(shape) == shape[0]

    def head(self, editor: GraphEditor, output: gs.Tensor, spec: OutputSpec, record: Preprocessing) -> gs.Variable:
        return flattened(editor, logits_of(editor, output, spec, sigmoid=False), spec)

    def head_rank(self, spec: OutputSpec) -> int:
        return 2

    def drop_terms(self, output: Array, reference: Array, labels: Array | None) -> Array:
        """For each model, whether it is right, and a 1 that counts the input."""
        truth = reference.argmax(axis=1) if labels is None else labels
        terms = np.ones((len(output), 2, 2))
        terms[:, 0, 0] = output.argmax(axis=1) == truth
        terms[:, 1, 0] = reference.argmax(axis=1) == truth
        return terms

    def drop(self, sums: Array) -> float:
        return float(100 * (sums[1, 0] - sums[0, 0]) / sums[0, 1])

    def drop_unit(self, labelled: bool) -> str:
        return "points of top-1" if labelled else "points of agreement"

    def expected_changes(self, output: Array, reference: Array) -> float:
        """The sum of the total variation distances between the two models' probabilities."""
        return float(np.abs(np.exp(self.log_probs(output)) - np.exp(self.log_probs(reference))).sum()) / 2

    def inputs_needed(self, allowed: float) -> int:
        return max(math.ceil(100 * UNSEEN_CHANGES / max(allowed, 0.1)), super().inputs_needed(allowed))

    def wrecking_drop(self, labelled: bool) -> float:
        return 10 if labelled else 25

    def prediction_columns(self, probs: Array, classes: Sequence[str] | None) -> Columns:
        best = probs.argmax(axis=1)
        columns: Columns = {"prediction": best}
        if classes and len(classes) == probs.shape[1]:
            columns["class"] = (classes[index] for index in best)
        return columns | {"confidence": probs.max(axis=1)}


DEFINITION = Classification()
