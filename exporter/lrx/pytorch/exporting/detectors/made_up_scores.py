"""Random outputs for a detector's heads, with no ties and a chosen number of scores above the threshold."""

import math
from statistics import NormalDist
from typing import Any

import torch

_SPREAD = 2.0  # of the logits
_NO_THRESHOLD = 1e-4  # below this, scores near the threshold are too small for ONNX Runtime's sigmoid to put in order
_PROPOSALS_PER_CANDIDATE = 5


def made_up(detector: Any, path: str, output: Any, candidates: int) -> Any:
    """What to go on with in place of the `output` of the part at `path`. Anchors and proposals stay as they are."""
    if path == "rpn.head":
        each = candidates * _PROPOSALS_PER_CANDIDATE // len(output[0])
        logits = [_logits(level, each, detector.rpn.score_thresh) for level in output[0]]
        return logits, [_offsets(level) for level in output[1]]
    if path == "roi_heads.box_predictor":
        return _with_background(_logits(output[0], candidates, detector.roi_heads.score_thresh)), _offsets(output[1])
    if path == "head":
        return output | _one_stage(detector, output, candidates)
    return output


def _one_stage(detector: Any, output: dict[str, torch.Tensor], candidates: int) -> dict[str, torch.Tensor]:
    from torchvision.models.detection.ssd import SSD

    changed = {"bbox_regression": _offsets(output["bbox_regression"])}
    threshold = detector.score_thresh
    if "bbox_ctrness" in output:  # FCOS's score is the root of the class's probability times the centre-ness
        changed["bbox_ctrness"] = 3 + torch.rand_like(output["bbox_ctrness"])
        threshold **= 2
    logits = _logits(output["cls_logits"], candidates, threshold)
    return changed | {"cls_logits": _with_background(logits) if isinstance(detector, SSD) else logits}


def _logits(like: torch.Tensor, passing: int, threshold: float) -> torch.Tensor:
    """Normal logits, of which about `passing`, and at most half, have a sigmoid above `threshold`."""
    noise = torch.randn_like(like)
    if not _NO_THRESHOLD <= threshold < 1:
        return _SPREAD * (noise - 2)
    share = min(max(passing / max(like.numel(), 1), 1e-15), 0.5)
    return _SPREAD * (noise + NormalDist().inv_cdf(share)) + math.log(threshold / (1 - threshold))


def _with_background(logits: torch.Tensor) -> torch.Tensor:
    """With a logit of 0 for class 0, a softmax gives each other class roughly its sigmoid."""
    logits[..., 0] = 0
    return logits


def _offsets(like: torch.Tensor) -> torch.Tensor:
    """Positive, because FCOS reads them as distances to a box's sides."""
    return torch.empty_like(like).uniform_(0.05, 1)
