"""One class for each position of a sequence, such as a word's tag or the next token.

The head gives log-probabilities [N, positions, classes]. Those are never all zero, which is how padding is marked.
Each other position is scored as one input of a classifier is.

Where one class holds most positions, as a tagger's `O` does, the other positions are its entities. One position in a
hundred may be a tenth of those, so the drop also counts the added errors for each hundred entity tokens.
"""

import math
from collections.abc import Iterator

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.outputs import OutputSpec, Shape
from lrx.core.preprocessing import Preprocessing
from lrx.core.tensors import Array
from lrx.graph.editor import GraphEditor
from lrx.metrics.classes import require_label_count
from lrx.metrics.rows import pieces
from lrx.metrics.sums import RunningSums
from lrx.tasks.base import Metrics, TaskDefinition
from lrx.tasks.classification import DEFINITION as CLASSIFICATION
from lrx.tasks.logits import logits_of

_INPUTS_FOR_ONE_POINT = 100  # each brings many positions
MOST_TAGS = 512  # more classes are a vocabulary, which is not counted class by class


class Tokens(TaskDefinition):
    has_classes = True
    head_class_axis = 2

    def fits(self, shape: Shape) -> bool:
        return len(shape) == 2 and shape[1] > 1

    def count(self, spec: OutputSpec) -> int:
        return spec.shape[spec.class_axis - 1]

    def head(self, editor: GraphEditor, output: gs.Tensor, spec: OutputSpec, record: Preprocessing) -> gs.Variable:
        logits = logits_of(editor, output, spec, sigmoid=False)
        if spec.class_axis == 1:
            logits = editor.op("Transpose", logits, perm=[0, 2, 1])
        return editor.op("LogSoftmax", logits, axis=2)

    def add_labelled(self, sums: RunningSums, output: Array, labels: Array) -> None:
        require_label_count(labels, output.shape[1])
        for rows, real in _real_positions(output):
            if (known := real & (labels[rows] >= 0)).any():
                CLASSIFICATION.add_labelled(sums, output[rows][known], labels[rows][known])

    def accuracy(self, sums: RunningSums) -> Metrics:
        return {name: sums.mean(name) for name in ("top1", "nll")}

    def add_compared(self, sums: RunningSums, output: Array, reference: Array) -> None:
        for rows, real in _real_positions(reference):
            CLASSIFICATION.add_compared(sums, output[rows][real], reference[rows][real])
            if output.shape[2] <= MOST_TAGS:
                ours, theirs = (each[rows][real].argmax(axis=1) for each in (output, reference))
                sums.add_by_class("tagged", np.bincount(theirs, minlength=output.shape[2]))
                sums.add_by_class("kept", np.bincount(theirs[ours == theirs], minlength=output.shape[2]))

    def closeness(self, sums: RunningSums) -> Metrics:
        tagged = sums.by_class.get("tagged", np.empty(0))
        entities = entity_classes(tagged)
        if not tagged[entities].any():
            return CLASSIFICATION.closeness(sums)
        kept = float(100 * sums.by_class["kept"][entities].sum() / tagged[entities].sum())
        return CLASSIFICATION.closeness(sums) | {"entities": kept}

    def drop_terms(self, output: Array, reference: Array, labels: Array | None) -> Array:
        """For each model, how many positions it gets right, how many count, its errors, and each tag's positions.

        Without labels, the errors are the expected ones: the reference's probability that an answer is wrong.
        """
        truth = reference.argmax(axis=2) if labels is None else labels
        counted = reference.any(axis=2) & (truth >= 0)
        tags = output.shape[2] if output.shape[2] <= MOST_TAGS else 0
        terms = np.empty((len(output), 2, 3 + tags))
        for index, each in enumerate((output, reference)):
            answers = each.argmax(axis=2)
            right = answers == truth
            believed = np.exp(np.take_along_axis(reference, answers[..., None], axis=2)[..., 0], dtype=np.float64)
            terms[:, index, 0] = (counted & right).sum(axis=1)
            terms[:, index, 1] = counted.sum(axis=1)
            terms[:, index, 2] = (counted * (1 - (believed if labels is None else right))).sum(axis=1)
        terms[:, :, 3:] = (counted[..., None] & (truth[..., None] == np.arange(tags))).sum(axis=1)[:, None]
        return terms

    def drop(self, sums: Array) -> float:
        over_positions = CLASSIFICATION.drop(sums) if sums[0, 1] else 0.0
        tagged = sums[0, 3:]
        entities = entity_classes(tagged)
        if not entities.any():
            return over_positions
        return max(over_positions, float(100 * (sums[0, 2] - sums[1, 2]) / max(tagged[entities].sum(), 1)))

    def inputs_needed(self, allowed: float) -> int:
        return max(math.ceil(_INPUTS_FOR_ONE_POINT / max(allowed, 0.1)), super().inputs_needed(allowed))

    def wrecking_drop(self, labelled: bool) -> float:
        return CLASSIFICATION.wrecking_drop(labelled)

    def disagreement(self, closeness: Metrics, unexplained: float | None) -> str | None:
        """A tagger that tags nothing still agrees at most positions, so the size of the error counts too."""
        return CLASSIFICATION.disagreement(closeness, unexplained) or super().disagreement(closeness, unexplained)


def entity_classes(counts: Array) -> Array:
    """From each class's number of positions: all classes but one that holds most of them, or else none."""
    background = 2 * counts > counts.sum()
    return np.asarray(~background & background.any())


def _real_positions(output: Array) -> Iterator[tuple[slice, Array]]:
    """A few inputs at a time, since a whole vocabulary's logits are large, each with where it has no padding."""
    return ((rows, np.asarray(output[rows].any(axis=2))) for rows in pieces(output))


DEFINITION = Tokens()
