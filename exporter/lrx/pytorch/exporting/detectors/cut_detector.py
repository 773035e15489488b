"""A detector that is cut open where its network hands over to the code that selects boxes.

Comparing only the final boxes would prove little. A trained detector finds nothing in a made-up image, and an untrained
one has tied scores, which PyTorch and ONNX Runtime put in different orders. So each tensor at a cut becomes an output,
and what follows the cut reads an input in its place. The network is then compared number by number, and the selection
on made-up scores. `joined` closes the cuts afterwards.
"""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
from torch import nn

from lrx.core.errors import LrxError
from lrx.pytorch.exporting.detectors.made_up_scores import made_up
from lrx.pytorch.exporting.detectors.traceable_steps import traceable_steps
from lrx.pytorch.exporting.inputs.shape_plan import ReferenceRun
from lrx.pytorch.flat_model import FlatModel, Tensors
from lrx.pytorch.torch_internals import tree_flatten, tree_unflatten

IMAGES = "images"
DETECTIONS = ("boxes", "labels", "scores")
COMPUTED = "computed/"  # starts the name of the output at a cut
GIVEN = "given/"  # starts the name of the input that is read in its place
# How the names of two kinds of tensor at a cut end.
PROPOSALS = "/rpn/0"
CLASS_LOGITS = ("/roi_heads.box_predictor/0", "/head/cls_logits")

_TWO_STAGE_CUTS = ("rpn.head", "rpn.anchor_generator", "rpn", "roi_heads.box_predictor")
_ONE_STAGE_CUTS = ("head", "anchor_generator")

Substitute = Callable[[str, Any], list[torch.Tensor]]  # a part's path and output -> the tensors to go on with


class CutDetector(FlatModel):
    """A function from a batch of one image and the given tensors to the detections and the computed tensors."""

    def __init__(self, detector: nn.Module) -> None:
        super().__init__(detector, [IMAGES])

    def named(self, *tensors: torch.Tensor) -> Tensors:
        images, *rest = tensors
        given = iter(rest)
        with traceable_steps(self.model):
            return self._run(images, lambda _, output: [next(given) for _ in tree_flatten(output)[0]]).outputs

    def reference(self, images: torch.Tensor, candidates: int) -> ReferenceRun:
        """PyTorch's run with made-up scores, of which about `candidates` pass the detector's threshold."""
        with torch.no_grad():
            return self._run(
                images, lambda path, output: tree_flatten(made_up(self.model, path, output, candidates))[0]
            )

    def _run(self, images: torch.Tensor, substitute: Substitute) -> ReferenceRun:
        inputs = {IMAGES: images}
        computed: Tensors = {}

        def cut(path: str, _part: nn.Module, _arguments: object, output: Any) -> Any:
            tensors, structure = tree_flatten(output)
            given = substitute(path, output)
            keys = output if isinstance(output, dict) else range(len(tensors))
            for key, own, other in zip(keys, tensors, given, strict=True):
                name = f"{len(computed)}/{path}/{key}"  # numbered, because a subclass may call a part twice
                computed[COMPUTED + name] = own
                inputs[GIVEN + name] = other
            return tree_unflatten(given, structure)

        with ExitStack() as hooks:
            for path in _TWO_STAGE_CUTS if hasattr(self.model, "rpn") else _ONE_STAGE_CUTS:
                hooks.enter_context(self.model.get_submodule(path).register_forward_hook(partial(cut, path)))
            detections = detect(self.model, images)
        return ReferenceRun(inputs, detections | computed)


def detect(detector: nn.Module, images: torch.Tensor) -> Tensors:
    """The detections in a batch of one image: boxes, labels and scores, and then any others, such as masks."""
    match detector([images[0]]):
        case [dict(found)] if found.keys() >= set(DETECTIONS):
            return {name: found[name] for name in (*DETECTIONS, *found)}
    raise LrxError(
        f"{type(detector).__name__}: its forward does not return a list with one dict of boxes, labels and scores "
        "for each image, as torchvision's detectors do. Export the detector without that change."
    )
