"""The images that a detector is traced and verified with, and the options that do not apply to one."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from lrx.core.errors import LrxError, first_line
from lrx.core.preprocessing import Preprocessing
from lrx.core.tasks import Task
from lrx.pytorch.exporting.detectors.cut_detector import CLASS_LOGITS, IMAGES, CutDetector, detect
from lrx.pytorch.exporting.detectors.verify_detector import detections_fault
from lrx.pytorch.exporting.inputs.examples import InputOptions, as_tensor, named_arrays
from lrx.pytorch.exporting.inputs.shape_plan import Axis, ReferenceRun, ShapePlan
from lrx.pytorch.exporting.verify import RECORDED_TOLERANCE
from lrx.pytorch.flat_model import Tensors
from lrx.pytorch.loading.torch_model import TorchModel

_TRACED_SIZE = (480, 640)
_SOME = 30  # scores above the threshold
# A portrait with enough candidates to reach every limit on their number, and an empty strip whose width sets the scale.
_OTHER_IMAGES = (((371, 283), 20_000), ((150, 611), 0))


def detector_plan(source: TorchModel, model: CutDetector, example: Any, shape: Sequence[int] | None) -> ShapePlan:
    """The batch is fixed at 1. The image's sides are free, and so are the sizes at a cut that depend on the image."""
    channels = next((part.in_channels for part in source.module.modules() if isinstance(part, nn.Conv2d)), 3)
    shape = shape or (channels, *_TRACED_SIZE)
    first = torch.rand(1, *shape) if example is None else _example_image(source, example)
    images = [(first, _SOME), *((torch.rand(1, channels, *size), count) for size, count in _OTHER_IMAGES)]
    references = tuple(_reference(source, model, image, count) for image, count in images)
    if not all(len(reference.outputs["boxes"]) for reference in references[:2]):
        raise LrxError(
            f"{source.architecture}: gives no boxes even for high scores, so its export could not be verified. "
            "Check its score threshold and its limit on the number of detections."
        )
    traced = references[0].inputs
    free = [Axis(index, first.shape[index], (IMAGES,), name) for index, name in ((2, "height"), (3, "width"))]
    free += [
        Axis(index, tensor.shape[index], (name,), f"{name}/{index}")
        for name, tensor in traced.items()
        for index in ((2, 3) if tensor.ndim == 4 else (tensor.ndim - 2,))  # a map's sides, or the number of boxes
        if name != IMAGES
    ]
    return ShapePlan(traced, references, 1, dict.fromkeys(traced), tuple(free))


def _reference(source: TorchModel, model: CutDetector, images: torch.Tensor, candidates: int) -> ReferenceRun:
    try:
        reference = model.reference(images, candidates)
    except LrxError:
        raise
    except Exception as error:
        raise LrxError(
            f"{source.architecture}: fails in PyTorch on an image of shape {list(images.shape[1:])} "
            f"({first_line(error)}). A detector must take [channels, height, width] at any height and width."
        ) from error
    if not all(tensor.isfinite().all() for tensor in reference.outputs.values()):
        raise LrxError(f"{source.architecture}: computes NaN or infinity in PyTorch. Check its weights.")
    return reference


def _example_image(source: TorchModel, example: Any) -> torch.Tensor:
    """The example's first image. The detector must reproduce any boxes, labels and scores that come with it."""
    arrays = named_arrays(example)
    name = IMAGES if IMAGES in arrays else next(iter(arrays))
    images = as_tensor(arrays.pop(name)[:1])
    if images.ndim != 4 or not images.is_floating_point() or images.min() < 0 or images.max() > 1:
        raise LrxError(f"--example: '{name}' must be floats from 0 to 1, of shape [1, channels, height, width].")
    if arrays:
        _require_recorded(source, images, {key: as_tensor(array) for key, array in arrays.items()})
    return images


def _require_recorded(source: TorchModel, images: torch.Tensor, recorded: Tensors) -> None:
    with torch.no_grad():
        found = detect(source.module, images)
    count = len(recorded.get("boxes", ()))
    fitting = all(name in found and t.shape == (count, *found[name].shape[1:]) for name, t in recorded.items())
    if not fitting or "boxes" not in recorded:
        raise LrxError(
            f"--example: holds {', '.join(recorded)} beside the image. Expected its detections, one in each row, as "
            f"the detector returns them: {', '.join(found)}."
        )
    actual = {name: found[name].numpy() for name in recorded}
    if fault := detections_fault(actual, {name: t.numpy() for name, t in recorded.items()}, RECORDED_TOLERANCE):
        raise LrxError(
            f"{source.architecture} does not reproduce the example: {fault}. Check --arch and --arch-args (weights do "
            "not show the image size or the thresholds), and that it was computed in eval mode."
        )


def require_detector_options(options: InputOptions, named: Preprocessing, architecture: str) -> None:
    """Every detector's file has one form. Preprocessing that the user names would come on top of its own."""
    other_form = {
        "--fixed-batch": options.fixed_batch not in (None, 1),
        "--free-axes": options.free_axes is not None and set(options.free_axes) != {2, 3},
        "--output-name": options.output_name not in (None, "boxes"),
        "--task": options.task not in (None, Task.DETECTION),
    }
    if flag := next((flag for flag, given in other_form.items() if given), None):
        raise LrxError(
            f"{flag}: {architecture} is a detector, whose file takes one image of any size and gives boxes, labels "
            "and scores. Leave the option out."
        )
    if replace(named, classes=None, first_label=None) not in (Preprocessing(), Preprocessing(normalize="unit")):
        raise LrxError(
            f"{architecture}: a detector resizes and normalises its images itself, and the exported file does too. "
            "Leave out the preprocessing options, other than --classes. To change what the detector does, build it "
            "with min_size, max_size, image_mean or image_std, as in --arch-args."
        )


def require_class_count(named: Preprocessing, plan: ShapePlan) -> None:
    count = next(tensor.shape[-1] for name, tensor in plan.traced.items() if name.endswith(CLASS_LOGITS))
    if named.classes and len(named.classes) != count:
        raise LrxError(
            f"--classes: names {len(named.classes)} classes, but the detector has {count}. "
            "Name every label from 0 on, including the background's."
        )
