"""Models that take raw input, against Pillow, torchvision and NumPy."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image
from torchvision import transforms

import lrx
from lrx.core.errors import LrxError
from tests.data.opening import everything, noise, opened
from tests.graphs import norm_weights, normal, proto, run

SIZES = [(12, 12), (12, 16), (1, 1), (14, 15), (17, 14), (14, 19), (6, 9), (61, 40), (30, 97), (28, 42)]
CLASSIFIER = """g (float[N,3,12,12] input) => (float[N,4] y) {
    c = Conv(input, w)
    n = BatchNormalization(c, g, b, m, v)
    f = Flatten(n)
    y = Gemm(f, u)
}"""
REGRESSOR = """g (float[N,3] input) => (float[N,1] y) {
    n = BatchNormalization(input, g, b, m, v)
    y = Gemm(n, u)
}"""
TABLE = {"columns": ["a", "b", "c"], "mean": [50, 0, -3], "std": [10, 1, 2], "target": "y"}
TABLE |= {"target_mean": 100, "target_std": 20}


def write(text, record, path="model.onnx", **options):
    model = proto(text, **options)
    onnx.helper.set_model_props(model, {"lrx.preprocessing": json.dumps(record)})
    onnx.save(model, path)
    return path


def identity(shape, record, kind="float", **options):
    dims = ",".join(map(str, shape))
    return write(f"g ({kind}[N,{dims}] input) => ({kind}[N,{dims}] y) {{ y = Identity(input) }}", record, **options)


def classifier(**record):
    return write(CLASSIFIER, record, w=normal(5, 3, 3, 3) / 5, u=normal(500, 4) / 20, **norm_weights(5))


def metadata(path, key="lrx.preprocessing"):
    return json.loads({entry.key: entry.value for entry in onnx.load(path).metadata_props}[key])


def photos(folder):
    folder.mkdir()
    for number, size in enumerate(SIZES):
        Image.fromarray(noise(*size, 3)).save(folder / f"{number}.png")
    return folder


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic", "nearest"])
def test_images_match_torchvision(interpolation):
    record = {"normalize": "imagenet", "resize": 14, "interpolation": interpolation}
    raw = lrx.rewrite(identity((3, 12, 12), record, opset=13), raw_input=True).output
    resize = transforms.Resize(14, transforms.InterpolationMode(interpolation))
    normalize = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    steps = transforms.Compose([resize, transforms.CenterCrop(12), transforms.ToTensor(), normalize])
    for size in SIZES:
        images = 64 + noise(2, *size, 3) // 2
        expected = np.stack([steps(Image.fromarray(image)) for image in images])
        levels = np.abs(run(raw, input=images)[0] - expected) * 255 * 0.224
        assert levels.max() < (1e-3 if interpolation == "nearest" else 2.1), size
        assert levels.mean() < 0.5, size


@pytest.mark.parametrize(
    ("shape", "record"),
    [
        ((3, 12, 12), {}),
        ((3, 12, 12), {"resize": 15, "crop_rounding": "down", "channel_order": "bgr"}),
        ((3, 12, 16), {"resize": 13, "interpolation": "bicubic"}),
        ((3, 12, 16), {"cover": (15, 17), "interpolation": "nearest"}),
        ((12, 16, 3), {"stretch": (12, 16), "channel_order": "bgr"}),
        ((1, 12, 12), {"stretch": (15, 19), "interpolation": "bicubic"}),
        ((12, 12, 4), {"resize": 12}),
        ((5, 12, 12), {"resize": 14}),
        ((3, "H", "W"), {"resize": 14}),
        ((3, "H", "W"), {}),
    ],
)
def test_images_match_the_readers_for_every_kind_of_record(shape, record):
    sizes = tuple(None if isinstance(size, str) else size for size in shape)
    channels = min(filter(None, sizes))
    record = {"normalize": "none", "mean": tuple(range(channels)), "std": (2,)} | record
    raw = lrx.rewrite(identity(shape, record), raw_input=True).output
    for size in SIZES:
        images = 64 + noise(2, *size, channels) // 2
        expected, _ = everything(opened(images, sizes, **record))
        levels = 2 * np.abs(run(raw, input=images)[0] - expected)
        assert levels.max() <= 2, size
        assert levels.mean() < 0.5, size


def test_a_strip_that_would_be_resized_to_gigabytes_stops_the_run():
    raw = lrx.rewrite(identity((1, 224, 224), {"normalize": "unit"}), raw_input=True).output
    with pytest.raises(Exception, match="image_is_too_long"):
        run(raw, input=np.zeros((1, 1, 3000, 1), np.uint8))


def test_the_metadata_holds_numbers_and_class_names(tmp_path):
    (tmp_path / "classes.txt").write_text("ant\nbee\ncat\ndog\n")
    raw = lrx.rewrite(classifier(), raw_input=True, normalize="imagenet", classes="classes.txt").output
    assert raw.name == "model.raw.onnx"
    assert metadata(raw) == {"normalize": "none", "classes": ["ant", "bee", "cat", "dog"]}
    assert metadata(raw, "lrx.raw_input")["preprocessing"]["mean"] == [0.485, 0.456, 0.406]


def test_commands_never_preprocess_twice(tmp_path):
    model = classifier()
    folder = photos(tmp_path / "photos")
    named = {"normalize": "imagenet", "resize": 14}
    raw = lrx.rewrite(model, raw_input=True, mcbn=True, **named).output
    assert lrx.check(raw, folder, against=model).relative_error < 2e-3
    assert lrx.check(model, folder, against=raw, **named).inputs == len(SIZES)
    assert len(lrx.bench(raw, against=model, batch_sizes=[1], seconds=0).timings) == 2
    assert lrx.inspect(raw).weights > 0
    with pytest.raises(LrxError, match="has its preprocessing in its graph"):
        lrx.check(raw, folder, against=model, normalize="unit")
    with pytest.raises(LrxError, match="noise cannot test"):
        lrx.check(raw, against=model)
    with pytest.raises(LrxError, match="was written with --raw-input"):
        lrx.rewrite(raw, raw_input=True)
    with pytest.raises(LrxError, match="was written with --raw-input"):
        lrx.record(raw, folder)


@pytest.mark.parametrize("options", [{"precision": "int8"}, {"precision": "fp16"}, {"rank": 2}])
def test_it_goes_with_compression(options, no_clock):
    model = classifier(normalize="unit", resize=14)
    options = {"calib": noise(40, 20, 17, 3), "force": True} | options
    small = lrx.rewrite(model, **options).output
    raw = lrx.rewrite(model, raw_input=True, **options).output
    assert lrx.check(raw, noise(6, 31, 20, 3), against=small).relative_error < 0.02


def test_a_regression_takes_raw_rows_and_answers_in_the_units_of_its_target(tmp_path):
    model = write(REGRESSOR, TABLE, u=normal(3, 1), **norm_weights(3))
    rows = normal(9, 3) * np.float32(TABLE["std"]) + np.float32(TABLE["mean"])
    expected = 100 + 20 * run(model, input=normal(9, 3))[0]
    raw = lrx.rewrite(model, raw_input=True).output
    np.testing.assert_allclose(run(raw, input=rows)[0], expected, rtol=1e-5)
    np.savetxt("rows.csv", np.hstack([expected, rows]), delimiter=",", header="y,a,b,c", comments="")
    assert lrx.check(raw, "rows.csv").rmse < 1e-3


@pytest.mark.parametrize(
    ("shape", "record", "message"),
    [
        ((3, 8, 8), {}, "does not say how its inputs were scaled"),
        ((3, 8, 8), {"normalize": "unit", "interpolation": "lanczos"}, "lanczos filter"),
        ((3, 8, 8), {"normalize": "unit", "stretch": (6, 9)}, "less than its own 8×8"),
        ((64,), {"mean": [0.1], "std": [0.3]}, "not known to read images or a table"),
        ((2,), {"columns": ["a", "time"], "mean": [0, 1.7e9], "std": [1, 500]}, "the column time"),
    ],
)
def test_what_a_graph_cannot_match_is_refused(shape, record, message):
    with pytest.raises(LrxError, match=message):
        lrx.rewrite(identity(shape, record), raw_input=True)


@pytest.mark.parametrize("method", ["shared", "plain"])
def test_a_regression_bundle_on_raw_rows_equals_sample(method):
    model = write(REGRESSOR, TABLE, u=normal(3, 1), **norm_weights(3) | {"m": np.zeros(3, "f"), "v": np.ones(3, "f")})
    rows = normal(200, 3) * np.float32(TABLE["std"]) + np.float32(TABLE["mean"])
    np.savetxt("rows.csv", np.hstack([100 + normal(200, 1), rows]), delimiter=",", header="y,a,b,c", comments="")
    stats = lrx.record(model, "rows.csv", draws=8, holdout="rows.csv").output
    options = {"stats": stats, "passes": 8, "method": method, "coverage": 0.9}
    bundle = lrx.bundle(model, raw_input=True, **options)
    expected = lrx.sample(model, "rows.csv", **options).arrays
    for name, found in zip(bundle.outputs, run(bundle.output, input=rows), strict=True):
        np.testing.assert_allclose(found, expected[name], rtol=1e-3, atol=1e-3, err_msg=name)


def test_the_sample_serves_a_bundle_from_jpeg_bytes(digits, monkeypatch, capsys):
    Path("classes.txt").write_text("\n".join("abcdefghij"))
    named = {"stats": digits.stats, "passes": 4, "normalize": "unit", "classes": "classes.txt"}
    bundle = lrx.bundle(digits.model, raw_input=True, **named).output
    sideways = Image.Exif()
    sideways[0x0112] = 6
    digit = Image.fromarray((255 * digits.x[0, 0].clip(0, 1)).astype(np.uint8))
    digit.resize((31, 37)).rotate(90, expand=True).convert("RGB").save("photo.jpg", exif=sideways)
    monkeypatch.setattr(sys, "argv", ["serve_jpeg.py", str(bundle), "photo.jpg"])
    runpy.run_path(str(Path(__file__).parents[2] / "samples" / "serve_jpeg.py"))
    answer = json.loads(capsys.readouterr().out)
    probs = lrx.sample(digits.model, "photo.jpg", **named).arrays["probs"][0]
    assert answer["class"] == "abcdefghij"[probs.argmax()]
    assert answer["probability"] == pytest.approx(probs.max(), abs=0.01)
