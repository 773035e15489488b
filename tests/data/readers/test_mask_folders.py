"""A folder of images beside a folder of masks, against torchvision and scikit-learn."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import jaccard_score
from torch.nn import functional as F
from torchvision import transforms
from typer.testing import CliRunner

import lrx
from lrx.cli.main import app
from lrx.core.errors import LrxError
from lrx.core.tasks import Task
from lrx.data.labels.encoder import Labels
from tests.data.opening import everything, noise, opened
from tests.graphs import saved

SIZES = [(20, 31), (33, 18), (14, 14)]
BRIGHTEST_CHANNEL = "g (float[N,3,12,12] input) => (float[N,3,12,12] y) { y = Identity(input) }"


def write(masks, images="images", folder="masks", ending=".png"):
    for name in (images, folder):
        Path("data", name).mkdir(parents=True, exist_ok=True)
    for number, mask in enumerate(masks):
        mask = mask if isinstance(mask, Image.Image) else Image.fromarray(np.uint8(mask))
        Image.fromarray(noise(mask.height, mask.width, 3)).save(f"data/{images}/{number}.bmp")
        mask.save(f"data/{folder}/{number}{ending}")


def labels(classes, shape=(3, 1, 2), **named):
    return everything(opened("data", shape, Labels(Task.SEGMENTATION, classes), normalize="unit", **named))[1]


def with_palette(values):
    image = Image.fromarray(values)
    image.putpalette(noise(256, 3).tobytes())
    return image


@pytest.mark.parametrize(
    "stored",
    [
        Image.fromarray,
        with_palette,
        lambda x: Image.fromarray(np.uint16(x)),
        lambda x: Image.fromarray(x).convert("RGB"),
    ],
)
def test_masks_get_their_images_resize_and_crop(stored):
    masks = [np.array([0, 1, 2, 255], np.uint8)[noise(*size) % 4] for size in SIZES]
    write(map(stored, masks), "JPEGImages", "SegmentationClass", "_mask.png")
    steps = transforms.Compose([transforms.Resize(14, transforms.InterpolationMode.NEAREST), transforms.CenterCrop(12)])
    expected = np.array([steps(Image.fromarray(mask)) for mask in masks], np.int64)
    np.testing.assert_array_equal(labels(3, (3, 12, 12), resize=14), np.where(expected == 255, -1, expected))


def test_masks_are_never_read_as_inputs():
    write([[[0, 1]], [[1, 1]]])
    assert opened("data", (3, 1, 2), normalize="unit").size == 2


def test_white_is_the_object_only_in_black_and_white_masks():
    write([[[0, 0]], [[0, 255]]])
    assert labels(2).tolist() == [[[0, 0]], [[0, 1]]]
    with pytest.raises(LrxError, match="only 0 and 255"):
        labels(3)
    write([[[0, 0]], [[0, 255]], [[1, 255]]])
    assert labels(2).tolist() == [[[0, 0]], [[0, -1]], [[1, -1]]]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: Path("data/masks/1.png").unlink(), "no mask for 1.bmp"),
        (lambda: Image.new("L", (2, 1)).save("data/masks/1.tif"), "several masks"),
        (lambda: Image.new("L", (3, 1)).save("data/masks/1.png"), "has 1×3 pixels, but its image has 1×2"),
        (lambda: Image.new("RGB", (2, 1), "red").save("data/masks/1.png"), "mask in colours"),
        (lambda: Image.new("L", (2, 1)).save("data/masks/1.png", "JPEG"), "is a JPEG"),
        (lambda: Image.new("L", (2, 1), 7).save("data/masks/1.png"), "1.png: the label 7 .* --ignore-label"),
        (lambda: Path("data/masks/1.png").write_text("?"), "not a readable image"),
        (lambda: Path("data/masks").rename("data/truth"), "one called masks"),
    ],
)
def test_bad_masks_are_named(damage, message):
    write([[[0, 1]], [[1, 1]]])
    damage()
    with pytest.raises(LrxError, match=message):
        labels(2)


def test_check_gives_each_classes_iou_with_and_without_raw_input():
    write([np.array([0, 1, 2, 9], np.uint8)[noise(*size) % 4] for size in SIZES])
    Path("classes.txt").write_text("road\n<b>sky\ntree\n")
    model = saved("model.onnx", BRIGHTEST_CHANNEL)
    named = {"normalize": "unit", "resize": 14, "interpolation": "nearest"}
    x, y = everything(opened("data", (3, 12, 12), Labels(Task.SEGMENTATION, 10), **named))
    expected = 100 * jaccard_score(y[y != 9], x.argmax(axis=1)[y != 9], average=None)
    assert lrx.check(model, "data", ignore_label=9, **named).class_iou == pytest.approx(expected)

    lrx.rewrite(model, raw_input=True, task="segmentation", classes="classes.txt", **named)
    line = "check model.raw.onnx --against model.onnx --data data --ignore-label 9 --json --report out.html"
    result = json.loads(CliRunner().invoke(app, line.split(), catch_exceptions=False).stdout)
    assert result["class_iou"] == result["reference"]["class_iou"] == pytest.approx(expected)
    assert result["classes"] == ["road", "<b>sky", "tree"]
    assert "&lt;b&gt;sky" in Path("out.html").read_text(encoding="utf-8")
    with pytest.raises(LrxError, match="Give them as folders"):
        lrx.check("model.raw.onnx", (noise(3, 12, 12, 3), y), ignore_label=9)


def test_a_coarse_output_is_scored_on_the_whole_masks_and_sampled_at_its_own_size():
    write([noise(12, 12) % 3] * 40)
    pool = "AveragePool<kernel_shape=[4,4], strides=[4,4]>(input)"
    model = saved("model.onnx", f"g (float[N,3,12,12] input) => (float[N,3,3,3] y) {{ y = {pool} }}")
    named = {"normalize": "unit", "task": "segmentation"}
    x, y = everything(opened("data", (3, 12, 12), Labels(Task.SEGMENTATION, 3), normalize="unit"))
    logits = F.interpolate(F.avg_pool2d(torch.tensor(x), 4), (12, 12), mode="bilinear")
    expected = 100 * jaccard_score(y.ravel(), logits.argmax(1).ravel(), average=None)
    result = lrx.check(model, "data", against=model, **named)
    assert (result.class_iou, result.drop) == (pytest.approx(expected), 0)
    lrx.record(model, "data", "s.npz", holdout="data", **named)
    sampled = lrx.sample(model, stats="s.npz", data="data", method="plain", **named)
    np.testing.assert_array_equal(sampled.labels, y[:, 2::4, 2::4])
