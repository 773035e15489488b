"""Detectors that list the boxes of one image, as torchvision's do."""

import json
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest
import torch
from onnx import numpy_helper
from PIL import Image
from torchvision.transforms.functional import to_tensor

import lrx
from lrx.api.loading import open_model
from lrx.calibration.perturbation import Downstream
from lrx.graph.layers import find_layers
from lrx.runtime.devices import CPU
from tests.graphs import normal
from tests.pytorch.detectors import mask_rcnn
from tests.tasks.test_detection import photographs


@pytest.fixture(scope="module")
def rcnn(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("rcnn")
    net = mask_rcnn()
    net.roi_heads.box_predictor.cls_score.weight.data *= 30  # so that some boxes are confident
    files = photographs(folder / "images", [(40 + n % 2, 60 - 30 * (n % 3 == 0)) for n in range(22)])
    return SimpleNamespace(
        net=net, model=lrx.export(net, folder / "rcnn.onnx", input_shape=(3, 40, 60)).output, files=files
    )


def test_pytorchs_boxes_score_full_marks(rcnn):
    boxes = []
    for image, file in enumerate(rcnn.files[:4]):
        with torch.no_grad():
            (found,) = rcnn.net([to_tensor(Image.open(file))])
        for (x1, y1, x2, y2), label in zip(found["boxes"].tolist(), found["labels"].tolist(), strict=True):
            boxes.append({"image_id": image, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1]})
    content = {
        "images": [{"id": image, "file_name": str(file)} for image, file in enumerate(rcnn.files[:4])],
        "annotations": boxes,
        "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
    }
    Path("boxes.json").write_text(json.dumps(content))
    assert lrx.check(rcnn.model, "boxes.json").map == pytest.approx(100)


def test_damaged_masks_show_beside_intact_boxes(rcnn):
    model = onnx.load(rcnn.model)
    (weights,) = (each for each in model.graph.initializer if each.name.endswith("mask_fcn_logits.weight"))
    weights.CopyFrom(numpy_helper.from_array(-9 * numpy_helper.to_array(weights), weights.name))
    onnx.save(model, "damaged.onnx")
    found = lrx.check("damaged.onnx", rcnn.files[0].parent, against=rcnn.model, limit=6)
    errors = {each.name: each.max_error for each in found.outputs}
    assert (found.agreement, errors["boxes"]) == (100, 0)
    assert errors["masks"] > 0.1


def test_sensitivity_does_not_jump_when_other_boxes_are_selected(rcnn):
    loaded = open_model(rcnn.model)
    layers = [
        layer
        for layer in find_layers(loaded.model)
        if layer.name in ("backbone.body.first.0", "roi_heads.box_head.fc6")
    ]
    batch = next(loaded.data(rcnn.files[0].parent).batches(1)).inputs
    downstream = Downstream(loaded.model, layers, [batch], CPU)
    assert len(layers) == 2
    for index, layer in enumerate(layers):
        states = list(downstream.cache.advance(index, 1, [layer.output]))
        output = states[0][layer.output]
        error = downstream.output_error(index, states)
        small, large = (error([output + scale * normal(*output.shape)]) for scale in (0.005, 0.05))
        assert large / small == pytest.approx(100, rel=0.3)


def test_int8_keeps_the_boxes(rcnn, no_clock):
    done = lrx.rewrite(rcnn.model, "int8.onnx", calib=rcnn.files[0].parent, precision="int8", device="cpu")
    assert done.held_out.closeness.boxes_kept > 80


def test_a_rewrite_without_confident_boxes_is_not_taken_for_exact(rcnn, monkeypatch):
    monkeypatch.setattr("lrx.metrics.boxes.CONFIDENT", 2)
    found = lrx.check(rcnn.model, rcnn.files[0], against=rcnn.model)
    assert (found.agreement, found.max_error, found.outputs) == (None, None, ())
    with pytest.raises(lrx.QualityError, match="cannot be verified"):
        lrx.rewrite(rcnn.model, "small.onnx", rank=1, data=rcnn.files[0])
