import json
import logging
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.datasets import ImageFolder
from torchvision.models import ResNet50_Weights

from lrx.core.errors import LrxError
from lrx.core.preprocessing import Preprocessing
from lrx.core.tasks import Task
from lrx.data.labels.encoder import Labels
from lrx.data.sources import open_data
from tests.data.opening import THREE_CLASSES, dots, everything, noise, opened, read_dots, spec


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "é [1]"
    files = {"b/1.JPG": "CMYK", "b/2.png": "RGBA", "a/z.png": "P", "a/deep/1.bmp": "L", "C/1.jpeg": "RGB"}
    for i, (name, mode) in enumerate(files.items()):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(41 + 13 * i, 90 - 11 * i, 3)).convert(mode).save(root / name)
    (root / "a" / "notes.txt").write_text("stray")
    return root


def test_class_folders_match_torchvision(folder, caplog):
    reference = ImageFolder(folder, ResNet50_Weights.IMAGENET1K_V1.transforms())
    with caplog.at_level(logging.INFO, "lrx"):
        x, y = everything(opened(folder, (3, 224, 224), THREE_CLASSES, normalize="imagenet"), 2)
    np.testing.assert_allclose(x, np.stack([image for image, _ in reference]), atol=1e-6)
    assert y.tolist() == reference.targets
    assert caplog.text.count("short side of 256") == 1
    from_pillow = everything(opened(ImageFolder(folder), (3, 224, 224), THREE_CLASSES, normalize="imagenet"))
    np.testing.assert_array_equal(from_pillow[0], x)


@pytest.mark.parametrize(("size", "fraction", "resize"), [((32, 32), 0.9, 35), ((28, 42), 0.875, None)])
def test_preprocessing_matches_timm(folder, size, fraction, resize):
    timm = pytest.importorskip("timm.data")
    named = {"mean": (0.5, 0.4, 0.3), "std": (0.2, 0.5, 0.3), "interpolation": "bicubic"}
    reference = ImageFolder(folder, timm.create_transform((3, *size), crop_pct=fraction, **named))
    x, _ = everything(opened(folder, (3, *size), resize=resize, **named))
    np.testing.assert_allclose(x, np.stack([image for image, _ in reference]), atol=1e-6)


@pytest.mark.parametrize("data_last", [False, True])
@pytest.mark.parametrize("model_last", [False, True])
@pytest.mark.parametrize("side", [14, 7])
def test_arrays_of_either_layout_reach_models_of_either_layout(data_last, model_last, side):
    pixels = noise(3, 14, 14, 3)
    steps = [transforms.Resize(8), transforms.CenterCrop(7)] if side == 7 else []
    reference = transforms.Compose([*steps, transforms.ToTensor()])
    expected = np.stack([reference(Image.fromarray(image)) for image in pixels])
    shape = (side, side, 3) if model_last else (3, side, side)
    data = opened(pixels if data_last else pixels.transpose(0, 3, 1, 2), shape, normalize="unit")
    (batch,) = data.batches(3)
    assert (data.images, data.channels_last, batch.inputs["input"].flags.c_contiguous) == (True, model_last, True)
    np.testing.assert_allclose(batch.inputs["input"], np.moveaxis(expected, 1, -1 if model_last else 1), atol=1e-6)


def test_floats_and_uint8_models_get_the_values_as_they_are():
    pixels = noise(2, 5, 5, 3)
    x, _ = everything(opened(pixels / 64 - 2, (3, 5, 5), normalize="imagenet"))
    np.testing.assert_array_equal(x, pixels.transpose(0, 3, 1, 2) / 64 - 2)
    x, _ = everything(open_data(pixels, [spec(5, 5, 3, dtype="uint8")], Preprocessing(), labels=None))
    np.testing.assert_array_equal(x, pixels, strict=True)


def test_sixteen_bits_are_scaled_not_clipped(tmp_path):
    Image.fromarray(np.array([[0, 100 * 257, 65535]], np.uint16)).save(tmp_path / "a.png")
    assert everything(opened(tmp_path / "a.png", (1, 1, 3), normalize="none"))[0].ravel().tolist() == [0, 100, 255]


def read(source, shape, **named):
    """The first image as the model gets it, [H, W, C] from 0 to 255."""
    return np.moveaxis(everything(opened(source, shape, normalize="none", **named))[0][0], 0, 2)


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp", "jpg"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_images_are_turned_upright(tmp_path, suffix, orientation):
    upright = np.kron(noise(2, 3), np.ones((8, 8), np.uint8))  # flat blocks, which JPEG keeps
    turns = [upright, upright[:, ::-1], upright[::-1, ::-1], upright[::-1]]
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"a.{suffix}"
    stored = [*turns, *(turn.T for turn in turns)][orientation - 1]
    Image.fromarray(stored).save(path, exif=exif, lossless=True, **({"quality": 100} if suffix == "jpg" else {}))
    np.testing.assert_allclose(read(path, (1, 16, 24))[..., 0], upright, atol=1)
    with Image.open(path) as image:
        opened_already = torch.utils.data.Subset([image], [0])
        np.testing.assert_allclose(read(opened_already, (1, 16, 24))[..., 0], upright, atol=1)


@pytest.mark.parametrize(("channels", "as_file"), [(2, False), (4, False), (4, True), (6, False)])
def test_each_channel_is_resized_apart(tmp_path, channels, as_file):
    pixels = noise(16, 16, channels)
    pixels[:8, :, -1] = 0
    source = pixels[None]
    if as_file:
        source = tmp_path / "a.png"
        Image.fromarray(pixels).save(source)
    expected = np.dstack([transforms.Resize(8)(Image.fromarray(pixels[..., i])) for i in range(channels)])
    np.testing.assert_array_equal(read(source, (channels, 8, 8), resize=8), expected)


def twelve_bits(*shape):
    return np.random.default_rng(0).integers(4096, size=shape, dtype=np.uint16)


@pytest.mark.parametrize("suffix", ["png", "tiff", "pgm"])
def test_deep_grey_keeps_its_levels_through_a_resize(tmp_path, suffix):
    levels = twelve_bits(8, 8)
    path = tmp_path / f"a.{suffix}"
    Image.fromarray(levels).save(path)
    np.testing.assert_allclose(read(path, (3, 8, 8)), np.dstack([levels / 257] * 3), rtol=1e-6)
    halved = torch.nn.functional.interpolate(torch.tensor(levels / 257)[None, None], 4, mode="bilinear", antialias=True)
    np.testing.assert_allclose(read(path, (1, 4, 4), resize=4)[..., 0], halved[0, 0], rtol=1e-5)
    rounded, _ = everything(open_data(path, [spec(1, 8, 8, dtype="uint8")], Preprocessing(), labels=None))
    np.testing.assert_array_equal(rounded[0, 0], np.round(levels / 257))


def write_tiff(path, data, size, bits, samples=1, compression=1):
    tags = {256: size[1], 257: size[0], 258: bits, 259: compression, 262: 1 if samples == 1 else 2, 273: 8}
    tags |= {277: samples, 278: size[0], 279: len(data)}
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    path.write_bytes(b"II*\0" + struct.pack("<I", 8 + len(data)) + data + struct.pack("<H", 9) + entries + bytes(4))


def write_png(path, levels, colour_type):
    header = struct.pack(">IIBBBBB", levels.shape[1], levels.shape[0], 16, colour_type, 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in levels))
    chunks = [b"IHDR" + header, b"IDAT" + rows, b"IEND"]
    framed = [struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks]
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))


def test_a_file_that_declares_twelve_bits_is_white_at_4095(tmp_path):
    write_tiff(tmp_path / "a.tiff", bytes.fromhex("001fff"), (1, 2), 12)
    (tmp_path / "a.pgm").write_bytes(b"P5 2 1 4095 " + bytes.fromhex("00010fff"))
    for name in ("a.tiff", "a.pgm"):
        np.testing.assert_allclose(read(tmp_path / name, (1, 1, 2)).ravel(), [255 / 4095, 255], rtol=1e-3)


def test_deep_colour_keeps_its_levels(tmp_path):
    levels = twelve_bits(5, 6, 4)
    colour = levels[..., :3]
    write_png(tmp_path / "rgb.png", colour, 2)
    write_png(tmp_path / "rgba.png", levels, 6)
    write_tiff(tmp_path / "raw.tiff", colour.astype("<u2").tobytes(), (5, 6), 16, 3)
    write_tiff(tmp_path / "zip.tiff", zlib.compress(colour.astype("<u2").tobytes()), (5, 6), 16, 3, compression=8)
    for path in tmp_path.iterdir():
        np.testing.assert_allclose(read(path, (3, 5, 6)), colour / 257, rtol=1e-6)
        np.testing.assert_allclose(read(path, (1, 5, 6))[..., 0], colour @ [0.299, 0.587, 0.114] / 257, rtol=1e-5)
    np.testing.assert_allclose(read(tmp_path / "rgba.png", (4, 5, 6)), levels / 257, rtol=1e-6)
    write_png(tmp_path / "grey and alpha.png", levels[..., :2], 4)
    with pytest.raises(LrxError, match="only 8 bits can be read"):
        read(tmp_path / "grey and alpha.png", (3, 5, 6))


@pytest.mark.parametrize("dtype", [np.int32, np.float32])
def test_pixels_of_unknown_range_are_refused(tmp_path, dtype):
    Image.fromarray(noise(4, 4).astype(dtype)).save(tmp_path / "a.tiff")
    with pytest.raises(LrxError, match=r"a\.tiff.*range is unknown"):
        read(tmp_path / "a.tiff", (1, 4, 4))


def test_importing_the_decoder_adds_no_warnings_filter():
    script = "import warnings, numpy; old = list(warnings.filters); "
    script += "import lrx.data.preprocessing.images; print(warnings.filters == old)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "True"


def test_the_stored_record_has_a_version():
    assert Preprocessing.from_json('{"resize": 9}') == Preprocessing(resize=9)
    assert Preprocessing.from_json('{"version": 1, "resize": 9}').version == 1
    record = Preprocessing(stretch=(8, 9), crop_rounding="down")
    assert json.loads(record.to_json())["version"] == 2
    assert Preprocessing.from_json(record.to_json()) == record
    assert record.overridden_by(Preprocessing(resize=9)) == Preprocessing(resize=9, crop_rounding="down")
    with pytest.raises(LrxError, match=r"version 3.*Upgrade lrx"):
        Preprocessing.from_json('{"version": 3, "pad": 4}')
    for damaged in ("[]", '{"version": "2"}', '{"stretch": [8]}', '{"stretch": [8, 8], "resize": 8}'):
        with pytest.raises(LrxError, match="damaged"):
            Preprocessing.from_json(damaged)


def test_free_axes_take_the_example_size_or_the_images_own(folder):
    def shapes(**example):
        data = open_data(folder, [spec(3, None, None)], Preprocessing("unit"), labels=None, example_shapes=example)
        return [batch.inputs["input"].shape for batch in data.batches(8)]

    assert shapes(input=(3, 16, 16)) == [(5, 3, 16, 16)]
    assert shapes() == [(1, 3, image.height, image.width) for image, _ in ImageFolder(folder)]


def test_what_cannot_be_read_is_named(folder, monkeypatch):
    with pytest.raises(LrxError, match="--normalize"):
        opened(folder, (3, 8, 8))
    with pytest.raises(LrxError, match="--resize 4"):
        everything(opened(folder, (3, 8, 8), normalize="unit", resize=4))
    with pytest.raises(LrxError, match="3 values, but the data has 1 channel"):
        everything(opened(folder, (1, 8, 8), normalize="imagenet"))
    (folder / "b/2.png").write_bytes((folder / "b/2.png").read_bytes()[:300])
    with pytest.raises(LrxError, match=r"2\.png: is not a readable image"):
        everything(opened(folder, (3, 8, 8), normalize="unit"))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(LrxError, match="more pixels than the limit"):
        everything(opened(folder, (3, 8, 8), normalize="unit"))


def test_fewer_folders_than_classes_need_names(tmp_path):
    dots(tmp_path, "Cat/a.png", "n00000001/b.png", ".cache/c.png")
    with pytest.raises(LrxError, match="--classes"):
        read_dots(tmp_path)
    assert read_dots(tmp_path, classes=("n00000001 dog", "emu", "n00000003 tabby, cat")) == ([0, 1], [2, 0])
    assert read_dots(tmp_path, None) == ([0, 1], None)


def test_numbered_folders(tmp_path):
    dots(tmp_path, *(f"{i}/a.png" for i in range(11)))
    x, y = read_dots(tmp_path, Labels(Task.CLASSIFICATION, 100))
    assert x == y
    eleven = Labels(Task.CLASSIFICATION, 11)
    with pytest.raises(LrxError, match="either order"):
        read_dots(tmp_path, eleven)
    assert read_dots(tmp_path, eleven, classes=tuple(sorted(map(str, range(11)))))[1] == list(range(11))
