"""DETR and its relatives in transformers, which give a row of logits and a box for each of their queries."""

from dataclasses import replace
from typing import Any

import torch

from lrx.core.detectors import QUERY_OUTPUTS
from lrx.pytorch.loading.torch_model import TorchModel

_TRACED_SIZE = (224, 288)  # at most; the height and width stay free


def as_detector(source: TorchModel) -> TorchModel:
    """`source` with images as its only input, and with only the outputs that its library reads boxes from.

    The pixel mask is left out, since it is all ones unless images of different sizes are padded into one batch.
    """
    module: Any = source.module
    module.register_forward_hook(_only_boxes)
    channels, *size = source.input_shape or (3, *_TRACED_SIZE)
    if bounds := source.preprocessing.bounds:
        size = [min(sides) for sides in zip(_TRACED_SIZE, bounds, strict=True)]
    images = torch.randn(3, channels, *size)
    with torch.no_grad():
        has_no_object_class = module.eval()(images[:1])["logits"].shape[-1] > module.config.num_labels
    return replace(
        source,
        example={"pixel_values": images} if bounds else None,
        processor_inputs=("pixel_values",),
        preprocessing=replace(source.preprocessing, box_scores="softmax" if has_no_object_class else "sigmoid"),
    )


def _only_boxes(module: torch.nn.Module, inputs: object, outputs: Any) -> dict[str, torch.Tensor]:
    return {name: outputs[name] for name in QUERY_OUTPUTS}
