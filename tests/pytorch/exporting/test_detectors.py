import json
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from torchvision.models import detection

import lrx
from lrx.core.errors import LrxError
from lrx.pytorch.exporting.detectors.verify_detector import detections_fault
from tests.pytorch import detectors
from tests.pytorch.detectors import assert_same_detections


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def test_a_pickled_mask_rcnn_gives_pytorchs_detections_at_any_size():
    model = detectors.mask_rcnn()
    model(list(torch.rand(1, 3, 64, 64)))  # which leaves a LevelMapper in it
    torch.save(model, "detector.pt")
    Path("classes.txt").write_text("background\ncat\ndog\n")
    result = lrx.export("detector.pt", classes="classes.txt", input_shape=(3, 60, 80))

    # 49 × (64 / 49) is just under 64 in float64, and not in float32.
    for size in ((49, 70), (98, 55), (30, 200)):
        assert_same_detections(model, result.output, size)
    file = onnx.load(result.output)
    shapes = {
        value.name: [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in (*file.graph.input, *file.graph.output)
    }
    assert list(shapes.items()) == [
        ("images", [1, 3, "height", "width"]),
        ("boxes", ["detections", 4]),
        ("labels", ["detections"]),
        ("scores", ["detections"]),
        ("masks", ["detections", 1, "height", "width"]),
    ]
    stored = {entry.key: entry.value for entry in file.metadata_props}
    assert stored["lrx.task"] == "detection"
    assert json.loads(stored["lrx.preprocessing"]) == {"normalize": "unit", "classes": ["background", "cat", "dog"]}
    assert json.loads(stored["lrx.input_shapes"]) == {"images": [3, 60, 80]}
    norms = [node.name for node in file.graph.node if node.op_type == "BatchNormalization"]
    assert norms == ["backbone.body.first.1", "backbone.body.second.1"]


def test_a_detector_that_finds_nothing_in_the_example_still_finds_boxes():
    model = detectors.ssd()
    model.score_thresh = 0.6
    model.transform.image_mean = [0.0, 0.0, 0.0]
    black = torch.zeros(1, 3, 40, 40)
    assert len(model(list(black))[0]["boxes"]) == 0
    result = lrx.export(model, "ssd.onnx", example=black)
    assert_same_detections(model, result.output, (70, 45))

    bodies = [attribute.g for node in onnx.load(result.output).graph.node for attribute in node.attribute]
    limits = [onnx.numpy_helper.to_array(t) for body in bodies for t in body.initializer if t.name.endswith("limit")]
    assert limits == [model.detections_per_img]


class FrozenCount(detection.ssd.SSD):
    def postprocess_detections(self, *arguments):
        found = super().postprocess_detections(*arguments)[0]
        return [{name: tensor[: len(tensor)] for name, tensor in found.items()}]


def test_a_trace_that_freezes_the_number_of_boxes_is_refused():
    model = detectors.ssd()
    model.__class__ = FrozenCount
    model.detections_per_img = 200
    with pytest.raises(LrxError, match=r"detections differ from PyTorch's: of \d+ boxes against \d+"):
        lrx.export(model, "ssd.onnx")
    assert not Path("ssd.onnx").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"normalize": "imagenet"}, "resizes and normalises its images itself"),
        ({"resize": 64}, "resizes and normalises its images itself"),
        ({"fixed_batch": 2}, "--fixed-batch: SSD is a detector"),
        ({"task": "classification"}, "--task: SSD is a detector"),
        ({"classes": "classes.txt"}, "names 2 classes, but the detector has 3"),
        ({"example": np.full((1, 3, 8, 8), 255.0)}, "floats from 0 to 1"),
        ({"example": {"images": np.ones((1, 3, 8, 8)), "boxes": np.ones((3, 4))}}, "does not reproduce the example"),
    ],
)
def test_options_that_do_not_fit_a_detector_are_refused(options, message):
    Path("classes.txt").write_text("cat\ndog\n")
    with pytest.raises(LrxError, match=message):
        lrx.export(detectors.ssd(), "ssd.onnx", **options)


def test_boxes_match_in_any_order_and_one_may_be_tied():
    rng = np.random.default_rng(0)
    expected = {"boxes": rng.uniform(0, 99, (20, 4)), "labels": np.arange(20), "masks": rng.random((20, 1, 4, 4))}
    fault = partial(detections_fault, expected=expected, tolerance=1e-3)

    def rows(chosen):
        return {name: array[chosen] for name, array in expected.items()}

    assert fault(rows(rng.permutation(20))) is None
    assert fault(rows(np.arange(19))) is None
    assert fault(rows(np.arange(18))) == "of 18 boxes against 20, 18 match"
    assert fault(rows(np.zeros(20, int))) == "of 20 boxes against 20, 1 match"
    assert fault(expected | {"labels": expected["labels"] + 1}) == "of 20 boxes against 20, 0 match"
    assert fault(expected | {"masks": expected["masks"][::-1]}) == "20 of the 20 masks differ"
    assert detections_fault(rows([0]), rows([]), 1e-3) == "of 1 boxes against 0, 0 match"
