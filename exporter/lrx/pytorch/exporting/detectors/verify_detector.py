"""Comparing a detector's graph with PyTorch. Boxes are matched in any order, and a near tie may change a few."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from lrx.core.tensors import Array
from lrx.graph.files import load
from lrx.graph.model import Model
from lrx.pytorch.exporting.detectors.cut_detector import COMPUTED, DETECTIONS, IMAGES, PROPOSALS
from lrx.pytorch.exporting.inputs.shape_plan import ShapePlan
from lrx.pytorch.exporting.verify import TOLERANCE, Mismatch, fault_in, largest_difference, opened, run_on

Detections = Mapping[str, Array]  # "boxes" [K, 4], and any other arrays with one row for each box

_TIED_BOXES = 0.02  # the share of boxes that near ties at a threshold or in non-maximum suppression may change
_TIED_EXTRAS = 0.1  # of masks, whose boxes are rounded to whole pixels, and of keypoints, which are an argmax


def verify_cut(model: Model, plan: ShapePlan) -> float:
    """The largest absolute difference from PyTorch in the network's outputs and the matched boxes, or Mismatch."""
    session = opened(lambda: model)
    errors = []
    for reference in plan.references:
        subject = f"an image of shape {list(reference.inputs[IMAGES].shape[1:])}"
        actual = run_on(session, {name: tensor.numpy() for name, tensor in reference.inputs.items()}, subject)
        expected = {name: tensor.numpy() for name, tensor in reference.outputs.items()}
        for name in (name for name in expected if name.startswith(COMPUTED)):
            if fault := _fault_at_cut(name, actual[name], expected[name]):
                raise Mismatch(f"on {subject}, the export's {name.split('/')[2]} differs from PyTorch's: {fault}")
            errors.append(0.0 if name.endswith(PROPOSALS) else largest_difference(actual[name], expected[name]))
        detections = {name: array for name, array in expected.items() if not name.startswith(COMPUTED)}
        if fault := detections_fault(actual, detections, TOLERANCE):
            raise Mismatch(f"on {subject}, the export's detections differ from PyTorch's: {fault}")
        ours, theirs = _pairs(actual, detections, TOLERANCE)
        errors += [largest_difference(actual[name][ours], expected[name][theirs]) for name in DETECTIONS]
    return max(errors)


def require_running(path: Path, plan: ShapePlan) -> None:
    """The joined file holds the nodes that were verified, so it is only run."""
    run_on(opened(lambda: load(path)), {IMAGES: plan.traced[IMAGES].numpy()}, "an image")


def _fault_at_cut(name: str, actual: Array, expected: Array) -> str | None:
    if name.endswith(PROPOSALS):
        return detections_fault({"boxes": actual}, {"boxes": expected}, TOLERANCE)
    fault = fault_in(actual, expected, TOLERANCE)
    return fault and f"it {fault}"


def detections_fault(actual: Detections, expected: Detections, tolerance: float) -> str | None:
    """What is wrong with `actual`, if anything. `tolerance` is a share of each array's largest magnitude."""
    counts = len(actual["boxes"]), len(expected["boxes"])
    for name, array in expected.items():
        if actual[name].shape != (counts[0], *array.shape[1:]):
            return f"{name} has shape {list(actual[name].shape)}, against {list(array.shape)}"
    ours, theirs = _pairs(actual, expected, tolerance)
    if max(counts) - len(ours) > math.ceil(_TIED_BOXES * (min(counts) - 1)) and max(counts):
        return f"of {counts[0]} boxes against {counts[1]}, {len(ours)} match"
    for name in expected.keys() - set(DETECTIONS) if len(ours) else ():
        parts = len(ours) * math.prod(expected[name].shape[1:2])  # a mask, or one keypoint of a box
        errors = np.abs(actual[name][ours] - expected[name][theirs]).reshape(parts, -1).max(axis=1)
        wrong = np.count_nonzero(~(errors <= tolerance * np.abs(expected[name]).max()))
        if wrong > math.ceil(_TIED_EXTRAS * (parts - 1)):
            return f"{wrong} of the {parts} {name} differ"
    return None


def _pairs(actual: Detections, expected: Detections, tolerance: float) -> tuple[Array, Array]:
    """The rows of `actual` and of `expected` that hold the same detection. Each row is used once."""
    from scipy.optimize import linear_sum_assignment

    distance = np.zeros((len(actual["boxes"]), len(expected["boxes"])))  # in tolerances
    for name in expected.keys() & set(DETECTIONS) if distance.size else ():
        gaps = np.abs(actual[name][:, None] - expected[name][None]).reshape(*distance.shape, -1).max(axis=2)
        allowed = 0.5 if name == "labels" else tolerance * np.abs(expected[name]).max() + 1e-6
        distance = np.maximum(distance, gaps / allowed)
    close = distance <= 1
    ours, theirs = linear_sum_assignment(np.where(close, distance, len(distance) + 1))
    kept = close[ours, theirs]
    return ours[kept], theirs[kept]
