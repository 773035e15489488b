"""Standing in for two steps of torchvision's detectors whose traces do not compute what PyTorch does."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch.nn import functional as F

from lrx.pytorch.torch_internals import SHAPE_AS_TENSOR


@contextmanager
def traceable_steps(detector: Any) -> Iterator[None]:
    """Only the tracer sees the change, so the graph is still verified against torchvision's own code."""
    transform = detector.transform
    coder = detector.roi_heads.box_coder if hasattr(detector, "roi_heads") else None
    with ExitStack() as changes:
        if _is_torchvisions(transform, "resize") and transform.fixed_size is None and torch.jit.is_tracing():
            changes.enter_context(patch.object(transform, "resize", partial(_resized, transform)))
        if _is_torchvisions(coder, "decode") and torch.jit.is_tracing():
            changes.enter_context(patch.object(coder, "decode", partial(_decoded, coder)))
        yield


def _is_torchvisions(owner: object, method: str) -> bool:
    return getattr(getattr(owner, method, None), "__module__", "").startswith("torchvision.")


def _resized(transform: Any, image: torch.Tensor, target: None) -> tuple[torch.Tensor, None]:
    """Under the tracer, torchvision computes the new size in float32, which is often one pixel off its usual result."""
    # Everything keeps one axis, because the exporter may give a lone number another type.
    sides = getattr(torch, SHAPE_AS_TENSOR)(image)[1:].double()
    limits = torch.tensor([transform.min_size[-1], transform.max_size], dtype=torch.float64)
    extremes = torch.cat([sides.amin(0, keepdim=True), sides.amax(0, keepdim=True)])
    size = (sides * (limits / extremes).amin(0, keepdim=True)).long()
    return F.interpolate(image[None], size=[size[0], size[1]], mode="bilinear", align_corners=False)[0], target


def _decoded(coder: Any, offsets: torch.Tensor, proposals: list[torch.Tensor]) -> torch.Tensor:
    """torchvision's reshape to [proposals, -1] fails when there are none, and a trace loses the `if` around it."""
    return coder.decode_single(offsets, torch.cat(proposals)).reshape(-1, offsets.shape[1] // 4, 4)
