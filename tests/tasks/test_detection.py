"""Tiny DETRs, scored against transformers' own processing and pycocotools."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime as ort
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import lrx
from lrx.api.loading import open_model
from lrx.core.errors import LrxError
from lrx.data.options import DataOptions
from lrx.evaluate.eval_model import prepare
from lrx.runtime.session import Session

transformers = pytest.importorskip("transformers")

NAMES = ["cat", "dog", "traffic light"]
SIZES = [(40, 57), (90, 31), (64, 64), (23, 140), (70, 95), (65, 48)]


def tiny_detr(family):
    torch.manual_seed(0)
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16], depths=[1], layer_type="basic")
    sizes = {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in (("layers", 1), ("ffn_dim", 32))}
    heads = {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    config = getattr(transformers, f"{family}Config")(
        backbone_config=backbone, d_model=32, num_queries=6, id2label=dict(enumerate(NAMES)), **sizes, **heads
    )
    model = getattr(transformers, f"{family}ForObjectDetection")(config).eval()
    for name, weights in model.named_parameters():
        if weights.ndim == 2:
            torch.nn.init.normal_(weights, std=0.6 if "class_labels" in name else 0.25)
    return model


def photographs(folder, sizes):
    rng = np.random.default_rng(0)
    folder.mkdir()
    for number, (height, width) in enumerate(sizes):
        blobs = Image.fromarray(rng.integers(256, size=(3, 4, 3), dtype=np.uint8))
        blobs.resize((width, height)).save(folder / f"{number:02}.png")
    return sorted(folder.iterdir())


@pytest.fixture(scope="module", params=["Detr"])
def detr(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("detr")
    net = tiny_detr(request.param)
    processor = getattr(transformers, f"{request.param}ImageProcessor")(size={"shortest_edge": 48, "longest_edge": 80})
    net.save_pretrained(folder / "saved")
    processor.save_pretrained(folder / "saved")
    files = photographs(folder / "val2017", SIZES)
    found = []
    for file in files:
        image = Image.open(file)
        with torch.no_grad():
            outputs = net(**processor(images=image, return_tensors="pt"))
        found += processor.post_process_object_detection(outputs, threshold=0, target_sizes=[image.size[::-1]])
    model = lrx.export(folder / "saved", folder / "detr.onnx").output
    return SimpleNamespace(model=model, folder=folder, files=files, found=found)


both_kinds = pytest.mark.parametrize("detr", ["Detr", "ConditionalDetr"], indirect=True)


def coco_boxes(found):
    for image, each in enumerate(found):
        for (x1, y1, x2, y2), label, score in zip(
            *(each[x].tolist() for x in ("boxes", "labels", "scores")), strict=True
        ):
            yield {"image_id": image, "category_id": 10 - label, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}


def annotations(detr):
    """Some of the model's own boxes, moved a little, under other category ids than its classes."""
    rng = np.random.default_rng(0)
    true = [box for box in coco_boxes(detr.found) if box["image_id"] != 2 and rng.random() < 0.4]
    for number, box in enumerate(true, start=1):
        box |= {"id": number, "iscrowd": int(number == 3), "area": 1}
        box["bbox"][2] *= rng.uniform(0.6, 1.2)
    sizes = [{"height": height, "width": width} for height, width in SIZES]
    return {
        "images": [{"id": i, "file_name": file.name} | sizes[i] for i, file in enumerate(detr.files)],
        "annotations": true,
        "categories": [{"id": 10 - label, "name": name.title()} for label, name in enumerate(NAMES)],
    }


def saved(detr, content, encoding="utf-8"):
    path = detr.folder / "annotations" / "instances_val2017.json"
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content), encoding=encoding)
    return path


@both_kinds
def test_boxes_are_those_of_transformers(detr):
    loaded = open_model(detr.model)
    scored = loaded.eval_model()
    session = Session(scored.model)
    for batch, expected, size in zip(loaded.data(detr.files[0].parent).batches(1), detr.found, SIZES, strict=True):
        boxes = session.run(batch.inputs)[scored.head][0]
        boxes = boxes[boxes[:, 4] > 0]
        order = expected["scores"].argsort(descending=True)
        np.testing.assert_allclose(boxes[:, 4], expected["scores"][order], atol=0.01)
        best = order[0]
        assert boxes[0, 5] == expected["labels"][best]
        np.testing.assert_allclose(boxes[0, :4] * [*size[::-1], *size[::-1]], expected["boxes"][best], atol=0.5)


def test_map_is_that_of_pycocotools(detr):
    path = saved(detr, annotations(detr))
    truth = COCO(path)
    evaluation = COCOeval(truth, truth.loadRes(list(coco_boxes(detr.found))), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    found = lrx.check(detr.model, saved(detr, annotations(detr), "utf-8-sig"), against=detr.model, max_drop=0)
    assert 5 < found.map < found.map50 < 100
    assert (found.map, found.map50) == pytest.approx(100 * evaluation.stats[:2], abs=0.5)
    assert (found.task, found.agreement, found.boxes_kept, found.box_iou, found.passed) == (
        "detection",
        100,
        100,
        1,
        True,
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda coco: coco.pop("images"), "an entry 'images' is missing"),
        (lambda coco: coco["images"][1].update(id=0), "two images have the same id"),
        (lambda coco: coco["images"][0].update(width=40, height=57), "is 57 wide and 40 high"),
        (lambda coco: coco["images"][0].update(file_name="absent.png"), "absent.png, which was not found"),
        (lambda coco: coco["annotations"][0].update(image_id=99), "the image 99, which is not listed"),
        (lambda coco: coco["annotations"][0].update(category_id=99), "the category 99, which is not listed"),
        (lambda coco: coco["annotations"][0].update(bbox=[1, 1, -2, 2]), "is not a corner, a width and a height"),
        (lambda coco: [each.update(name="zebra") for each in coco["categories"]], "'zebra' is not among the classes"),
    ],
)
def test_bad_annotations_are_named(detr, damage, message):
    content = annotations(detr)
    damage(content)
    with pytest.raises(LrxError, match=message):
        lrx.check(detr.model, saved(detr, content))


def test_resize_never_crops(detr):
    loaded = open_model(detr.model, DataOptions(resize=30))
    shapes = [batch.inputs["input"].shape[2:] for batch in loaded.data(detr.files[0].parent).batches(1)]
    assert shapes == [transformers.image_transforms.get_size_with_aspect_ratio(size, 30, 49) for size in SIZES]


def test_a_rewrite_is_judged_by_its_boxes(detr, no_clock):
    photographs(Path("calibration"), [(40 + n % 3, 50 + n % 2) for n in range(24)])
    done = lrx.rewrite(detr.model, "int8.onnx", precision="int8", calib="calibration", device="cpu")
    assert done.held_out.closeness.boxes_kept > 90
    assert done.held_out.loss.unit == "percent of confident boxes"
    lrx.rewrite(detr.model, "wrecked.onnx", rank=1)
    found = lrx.check("wrecked.onnx", "calibration", against=detr.model, max_drop=5)
    assert not found.passed
    assert found.drop == pytest.approx(100 - found.agreement)


def test_raw_input_resizes_as_the_reader_does(detr):
    lrx.rewrite(detr.model, "raw.onnx", raw_input=True)
    raw, plain = (ort.InferenceSession(path, providers=["CPUExecutionProvider"]) for path in ("raw.onnx", detr.model))
    for file, batch in zip(detr.files, open_model(detr.model).data(detr.files[0].parent).batches(1), strict=True):
        found = raw.run(["pred_boxes"], {"input": np.asarray(Image.open(file))[None]})
        np.testing.assert_allclose(found, plain.run(["pred_boxes"], batch.inputs), atol=0.01)
    assert lrx.check("raw.onnx", detr.files[0].parent, against=detr.model).boxes_kept == 100


def test_other_outputs_are_no_boxes(digits):
    loaded = open_model(digits.model)
    with pytest.raises(LrxError, match="logits and pred_boxes"):
        prepare(loaded.model, "detection", loaded.preprocessing)
