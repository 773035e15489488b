"""One class for each pixel. The head gives the logits [N, classes, ...]; a single logit z becomes 0 and z."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.outputs import OutputSpec, Shape, Values
from lrx.core.preprocessing import Preprocessing
from lrx.core.tensors import Array
from lrx.graph.editor import GraphEditor
from lrx.metrics.coarse_logits import enlarged_bands, thinned_masks
from lrx.metrics.fitting import some_choices
from lrx.metrics.pixels import add_pixel_scores, confusion, likeliest, overlaps_in
from lrx.metrics.rows import per_input
from lrx.metrics.sums import RunningSums
from lrx.tasks.judged_by_iou import JudgedByIou
from lrx.tasks.logits import as_two_classes, logits_of
from lrx.tasks.prediction import FEWEST_LABELS, Columns


class Segmentation(JudgedByIou):
    has_pixels = True
    inputs_for_fit = FEWEST_LABELS  # each input brings many labels

    def fits(self, shape: Shape) -> bool:
        return len(shape) > 1

    def is_suggested_by(self, shape: Shape, values: Values) -> bool:
        if len(shape) < 3 or math.prod(shape) == shape[0] > 0:
            return False
        usual = Values.PROBABILITIES if shape[0] == 1 else Values.UNBOUNDED
        return values in (usual, Values.DISTRIBUTION)

    def count(self, spec: OutputSpec) -> int:
        return max(spec.shape[spec.class_axis - 1], 2)

    def head(self, editor: GraphEditor, output: gs.Tensor, spec: OutputSpec, record: Preprocessing) -> gs.Variable:
        one_logit = spec.shape[spec.class_axis - 1] == 1
        logits = logits_of(editor, output, spec, sigmoid=one_logit)
        if spec.class_axis != 1:
            last = len(spec.shape)
            logits = editor.op("Transpose", logits, perm=[0, last, *range(1, last)])
        return as_two_classes(editor, logits) if one_logit else logits

    def logit_rows(self, logits: Array) -> Array:
        return np.moveaxis(logits, 1, -1).reshape(-1, logits.shape[1])

    def predicted(self, output: Array) -> Array:
        return np.stack([likeliest(logits)[0] for logits in output])

    def overlaps(self, output: Array, labels: Array) -> Array:
        classes = output.shape[1]
        found = np.zeros((len(output), 2, classes), np.int64)
        for row, whole in enumerate(zip(output, labels, strict=True)):
            for logits, mask in enlarged_bands(*whole):
                found[row] += overlaps_in(confusion(likeliest(logits)[0], mask, classes))
        return found

    def add_labelled(self, sums: RunningSums, output: Array, labels: Array) -> None:
        for whole in zip(output, labels, strict=True):
            for logits, mask in enlarged_bands(*whole):
                add_pixel_scores(sums, logits, mask)

    def class_iou(self, sums: RunningSums) -> tuple[float | None, ...] | None:
        if "overlaps" not in sums.by_class:
            return None
        return tuple(100 * shared / union if union else None for shared, union in sums.by_class["overlaps"].T.tolist())

    def summary_nodes(self, editor: GraphEditor, logits: gs.Tensor, rank: int) -> list[gs.Variable]:
        classes_last = editor.op("Transpose", logits, perm=[0, 1, *range(3, rank + 1), 2])
        probs, *uncertainties = super().summary_nodes(editor, classes_last, rank)
        return [editor.op("Transpose", probs, perm=[0, rank - 1, *range(1, rank - 1)]), *uncertainties]

    def labels_for(self, passes: Array, labels: Array) -> Array:
        return thinned_masks(labels, passes.shape[3:])

    def count_labels(self, labels: Array) -> int:
        return int(np.sum(labels >= 0))

    def labelled_choices(self, passes: Array, labels: Array) -> tuple[Array, Array]:
        return some_choices(passes, labels)

    def prediction_columns(self, probs: Array, classes: Sequence[str] | None) -> Columns:
        return {"confidence": per_input(probs.max(axis=1))}

    def label_columns(self, labels: Array) -> Columns:
        return {}


DEFINITION = Segmentation()
