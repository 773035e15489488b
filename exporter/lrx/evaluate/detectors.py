"""What is particular to evaluating a detector, whose outputs have a row for each box instead of for each input."""

from lrx.core.detectors import LISTED_OUTPUTS, QUERY_OUTPUTS, box_outputs
from lrx.core.errors import LrxError
from lrx.core.outputs import OutputSpec, Values
from lrx.core.tasks import Task
from lrx.core.tensors import Array, Feeds
from lrx.graph.model import Model
from lrx.metrics.boxes import match
from lrx.tasks.detection_head import BOXES, ORIGIN


def detector_outputs(model: Model) -> tuple[str, ...]:
    """The outputs that hold the model's boxes. There are none if it is no detector."""
    return box_outputs([spec.name for spec in model.outputs]) if len(model.inputs[0].shape or ()) == 4 else ()


def describe_boxes(model: Model) -> OutputSpec:
    names = detector_outputs(model)
    if not names or (names == LISTED_OUTPUTS and model.fixed_batch != 1):
        raise LrxError(
            f"--task detection: expected a batch of images and the outputs {' and '.join(QUERY_OUTPUTS)}, or a batch "
            f"fixed at one image and the outputs {', '.join(LISTED_OUTPUTS)}. The model takes {model.inputs[0]} and "
            f"gives {', '.join(spec.name for spec in model.outputs)}. See docs/detection.md, or add --task raw."
        )
    return OutputSpec(names[0], (BOXES, ORIGIN + 1), Values.UNBOUNDED, 1, Task.DETECTION)


def of_matched_boxes(own: Feeds, reference_own: Feeds, head: Array, reference_head: Array) -> tuple[Feeds, Feeds]:
    """Two models' lists for one image, such as those of boxes and masks, cut to the matched boxes and in one order."""
    found = match(head[0], reference_head[0])
    rows = head[0, found.rows, ORIGIN].astype(int)
    reference_rows = reference_head[0, found.reference_rows, ORIGIN].astype(int)
    return {name: x[rows] for name, x in own.items()}, {name: x[reference_rows] for name, x in reference_own.items()}
