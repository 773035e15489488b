"""COCO's mean average precision, from pycocotools."""

import io
from contextlib import redirect_stdout
from typing import Any

import numpy as np

from lrx.core.tensors import Array
from lrx.metrics.boxes import CLASS, SCORE

NO_BOX = -1  # the class of a row that only pads the true boxes of an image


def mean_average_precision(detected: Array, true: Array) -> tuple[float, float] | None:
    """In percent: over the IoUs from 0.5 to 0.95, and at 0.5. Both arrays are [images, boxes, columns].

    A true box says whether it is a crowd in the column where a detected one has its score.
    An IoU does not change when an image is stretched, so boxes can stay in fractions of it.
    """
    from pycocotools.cocoeval import COCOeval

    classes = np.unique(true[..., CLASS][true[..., CLASS] != NO_BOX]).astype(int).tolist()
    counted = (detected[..., SCORE] > 0) & np.isin(detected[..., CLASS], classes)
    with redirect_stdout(io.StringIO()):  # pycocotools prints its progress
        truth = _as_coco(true, true[..., CLASS] != NO_BOX, classes, "iscrowd")
        evaluation = COCOeval(truth, _as_coco(detected, counted, classes, "score"), "bbox")
        evaluation.params.areaRng = evaluation.params.areaRng[:1]  # all sizes together
        evaluation.params.maxDets = evaluation.params.maxDets[-1:]
        evaluation.evaluate()
        evaluation.accumulate()
    precision = evaluation.eval["precision"]  # [IoUs, recalls, classes, 1, 1], and -1 for a class with only crowds
    if not (precision >= 0).any():
        return None
    return 100 * float(precision[precision >= 0].mean()), 100 * float(precision[0][precision[0] >= 0].mean())


def _as_coco(boxes: Array, counted: Array, classes: list[int], fifth_column: str) -> Any:
    from pycocotools.coco import COCO

    rows = zip(np.nonzero(counted)[0].tolist(), boxes[counted][:, : CLASS + 1].tolist(), strict=True)
    coco = COCO()
    coco.dataset = {
        "images": [{"id": image} for image in range(len(boxes))],
        "categories": [{"id": each} for each in classes],
        "annotations": [
            {"id": number, "image_id": image, "category_id": int(kind), "bbox": [x1, y1, x2 - x1, y2 - y1]}
            | {"area": 1, "iscrowd": 0, fifth_column: fifth}
            for number, (image, (x1, y1, x2, y2, fifth, kind)) in enumerate(rows, start=1)
        ],
    }
    coco.createIndex()
    return coco
