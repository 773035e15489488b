"""Boxes, each with a class and a score. The drop is the percentage of confident boxes that are lost or added."""

import math
import sys

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.drop import FEWEST_INPUTS, UNSEEN_CHANGES
from lrx.core.outputs import OutputSpec
from lrx.core.preprocessing import Preprocessing
from lrx.core.tensors import Array
from lrx.graph.editor import GraphEditor
from lrx.metrics.average_precision import mean_average_precision
from lrx.metrics.boxes import CONFIDENT, SCORE, SHOWN, match
from lrx.metrics.sums import RunningSums
from lrx.tasks.base import Metrics, TaskDefinition
from lrx.tasks.detection_head import best_boxes


class Detection(TaskDefinition):
    no_drop_reason = f"neither model gives a box with a score of {CONFIDENT} or more. Give images that show its objects"

    def count(self, spec: OutputSpec) -> int:
        return 0  # a list of boxes does not show how many classes there are

    def head(self, editor: GraphEditor, output: gs.Tensor, spec: OutputSpec, record: Preprocessing) -> gs.Variable:
        return best_boxes(editor, record.box_scores)

    def add_labelled(self, sums: RunningSums, output: Array, labels: Array) -> None:
        sums.keep("detected", output, sys.maxsize)
        sums.keep("true", labels, sys.maxsize)

    def accuracy(self, sums: RunningSums) -> Metrics:
        detected = sums.kept("detected")
        true = sums.kept("true")
        found = None if detected is None or true is None else mean_average_precision(detected, true)
        return {"map": found[0], "map50": found[1]} if found else {}

    def add_compared(self, sums: RunningSums, output: Array, reference: Array) -> None:
        for found in map(match, output, reference):
            pairs = len(found.ious)
            sums.add_total("agreement", 100 * pairs, pairs + found.lost + found.added)
            sums.add_total("boxes_kept", 100 * (found.confident - found.lost), found.confident)
            sums.add("box_iou", found.ious)

    def closeness(self, sums: RunningSums) -> Metrics:
        return {name: sums.mean(name) for name in ("agreement", "boxes_kept", "box_iou")}

    def drop_terms(self, output: Array, reference: Array, labels: Array | None) -> Array:
        """For each model, the confident boxes on which it differs from the reference, and all that either has."""
        terms = np.zeros((len(output), 2, 2))
        for row, found in zip(terms, map(match, output, reference), strict=True):
            row[0, 0] = found.lost + found.added
            row[:, 1] = row[0, 0] + len(found.ious)
        return terms

    def drop(self, sums: Array) -> float:
        return 100 * float(sums[0, 0] / sums[0, 1]) if sums[0, 1] else math.nan

    def drop_unit(self, labelled: bool) -> str:
        return "percent of confident boxes"

    def expected_changes(self, output: Array, reference: Array) -> float:
        """A box is lost once its score has moved from one threshold to the other."""
        shown = np.maximum(output[..., SCORE], reference[..., SCORE]) >= SHOWN
        return float(np.abs(output[..., SCORE] - reference[..., SCORE])[shown].sum()) / (CONFIDENT - SHOWN)

    def inputs_needed(self, allowed: float) -> int:
        """In each half of them, the changes that may have gone unseen must stay within the limit."""
        return 2 * max(math.ceil(100 * UNSEEN_CHANGES / (allowed + max(allowed, 1))), 2 * FEWEST_INPUTS)

    def wrecking_drop(self, labelled: bool) -> float:
        return 30


DEFINITION = Detection()
