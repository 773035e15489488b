"""Tiny torchvision detectors with random weights, and their boxes in PyTorch and in ONNX Runtime."""

from collections import OrderedDict

import numpy as np
import onnxruntime
import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.anchor_utils import AnchorGenerator, DefaultBoxGenerator
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.keypoint_rcnn import KeypointRCNNPredictor
from torchvision.models.detection.mask_rcnn import MaskRCNNPredictor
from torchvision.models.detection.ssd import SSD
from torchvision.ops import FrozenBatchNorm2d, MultiScaleRoIAlign

CLASSES = 3
WIDTH = 8
SIZES = {"min_size": 64, "max_size": 100}


def backbone(width=WIDTH):
    """Two levels, at strides 8 and 16."""
    layers = OrderedDict(
        first=nn.Sequential(nn.Conv2d(3, WIDTH, 8, 8), FrozenBatchNorm2d(WIDTH, eps=0.0), nn.ReLU()),
        second=nn.Sequential(nn.Conv2d(WIDTH, WIDTH, 3, 2, 1), nn.BatchNorm2d(WIDTH), nn.ReLU()),
    )
    # The pyramid adds a third level by pooling.
    return BackboneWithFPN(nn.Sequential(layers), {"first": "0", "second": "1"}, [WIDTH, WIDTH], width)


def anchors(ratios=(0.5, 2.0)):
    return AnchorGenerator(((16,), (32,), (64,)), (ratios,) * 3)


def pool(size):
    return MultiScaleRoIAlign(["0", "1"], size, 2, canonical_scale=32)


def rcnn(kind=detection.FasterRCNN, **options):
    parts = {
        "rpn_anchor_generator": anchors(),
        "box_roi_pool": pool(2),
        "box_head": TwoMLPHead(WIDTH * 4, 16),
        "box_predictor": FastRCNNPredictor(16, CLASSES),
        "rpn_pre_nms_top_n_test": 40,
        "rpn_post_nms_top_n_test": 30,
        "rpn_score_thresh": 0.05,
        "box_detections_per_img": 20,
    }
    return with_spread_scores(kind(backbone(), **SIZES, **parts | options))


def mask_rcnn():
    head = nn.Conv2d(WIDTH, WIDTH, 1)
    predictor = MaskRCNNPredictor(WIDTH, WIDTH, CLASSES)
    return rcnn(detection.MaskRCNN, mask_roi_pool=pool(4), mask_head=head, mask_predictor=predictor)


def keypoint_rcnn():
    head = nn.Conv2d(WIDTH, WIDTH, 1)
    predictor = KeypointRCNNPredictor(WIDTH, 2)
    return rcnn(detection.KeypointRCNN, keypoint_roi_pool=pool(4), keypoint_head=head, keypoint_predictor=predictor)


def retinanet():
    return with_spread_scores(
        detection.RetinaNet(backbone(), CLASSES, **SIZES, anchor_generator=anchors(), topk_candidates=30)
    )


def fcos():
    head = detection.fcos.FCOSHead(32, 1, CLASSES, num_convs=1)
    return with_spread_scores(
        detection.FCOS(backbone(32), CLASSES, **SIZES, anchor_generator=anchors((1.0,)), head=head)
    )


def ssd():
    features = nn.Sequential(nn.Conv2d(3, WIDTH, 8, 8), nn.BatchNorm2d(WIDTH), nn.ReLU())
    return with_spread_scores(SSD(features, DefaultBoxGenerator([[2]]), (48, 48), CLASSES, detections_per_img=20))


def with_spread_scores(model):
    """The heads start with tiny weights, which give every box the same score."""
    for name, parameter in model.named_parameters():
        if parameter.ndim > 1:
            nn.init.normal_(parameter, std=((0.1 if "bbox" in name else 1) / parameter[0].numel()) ** 0.5)
        elif name.endswith("bias"):
            nn.init.normal_(parameter, 0.5 if name.endswith("bbox_reg.bias") else 0, 0.1)
    return model.eval()


def assert_same_detections(model, path, size, *, empty=False):
    images = torch.rand(1, 3, *size)
    with torch.no_grad():
        expected = model(list(images))[0]
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    actual = session.run(list(expected), {"images": images.numpy()})
    assert (len(expected["boxes"]) == 0) == empty
    for ours, theirs in zip(actual, expected.values(), strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), atol=2e-3, rtol=1e-4, strict=True)
