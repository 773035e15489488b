"""Folders from timm and transformers, compared with what those libraries make of them."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.torch
import torch
from PIL import Image

from lrx.api.export import export
from lrx.core.errors import LrxError
from lrx.core.preprocessing import METADATA_KEY, Preprocessing
from lrx.core.tasks import TASK_KEY
from lrx.data.sources import open_data
from lrx.pytorch.exporting.inputs.examples import choose_example
from lrx.pytorch.exporting.inputs.transformers_inputs import with_processor_inputs
from lrx.pytorch.loading.load import load
from lrx.pytorch.loading.torch_model import LoadOptions
from tests.data.opening import everything, spec
from tests.pytorch.nets import run

timm = pytest.importorskip("timm")
transformers = pytest.importorskip("transformers")

TINY = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2, "initializer_range": 0.5}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "b", "c"]


def stored(path):
    return {entry.key: entry.value for entry in onnx.load(path).metadata_props}


def change_config(**changes):
    path = Path("hub/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def saved(model):
    model.save_pretrained("hub")
    return model.eval().requires_grad_(False)


def resnet(**options):
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], layer_type="basic", **options)
    return saved(transformers.ResNetForImageClassification(config))


def bert(head="BertForSequenceClassification", **options):
    config = transformers.BertConfig(**TINY, vocab_size=len(WORDS), **{"num_hidden_layers": 1, **options})
    return saved(getattr(transformers, head)(config))


def size(height, width=None):
    return {"height": height, "width": width or height}


def assert_same_pixels(record, shape, reference, grey_levels):
    """lrx, reading image files with `record`, gives what `reference` does."""
    rng = np.random.default_rng(1)
    Path("images").mkdir()
    sizes = [(50, 71), (90, 41), (33, 33), (17, 20), (36, 39), (40, 200), shape[1:]]
    images = [Image.fromarray(rng.integers(40, 216, (*sides, 3), np.uint8)) for sides in sizes]
    for index, image in enumerate(images):
        image.save(f"images/{index}.png")
    record = Preprocessing.from_json(record.to_json())
    actual, _ = everything(open_data("images", [spec(*shape)], record, labels=None))
    expected = np.stack([reference(image) for image in images])
    np.testing.assert_allclose(actual, expected, atol=grey_levels * np.ptp(expected) / 175)


PROCESSORS = [
    ("Beit", {"size": size(36), "crop_size": size(32), "do_center_crop": True}),
    ("Bit", {"size": {"shortest_edge": 37}, "crop_size": size(32)}),
    ("CLIP", {"size": {"shortest_edge": 36}, "crop_size": size(24, 32)}),
    ("ConvNext", {"size": {"shortest_edge": 32}, "crop_pct": 0.9}),
    ("ConvNext", {"size": {"shortest_edge": 384}}),
    ("DeiT", {"size": size(39), "crop_size": size(32), "do_center_crop": True}),
    ("EfficientNet", {"size": size(32), "rescale_offset": True, "rescale_factor": 1 / 127.5}),
    ("Levit", {"size": {"shortest_edge": 32}, "crop_size": size(32)}),
    ("MobileNetV2", {"size": {"shortest_edge": 36}, "crop_size": size(32)}),
    ("MobileViT", {"size": {"shortest_edge": 36}, "crop_size": size(32)}),
    ("PoolFormer", {"size": {"shortest_edge": 32}, "crop_size": size(32)}),
    ("Segformer", {"size": size(32)}),
    ("ViT", {"size": size(24, 40)}),
    ("ViT", {"size": size(32), "resample": 0, "do_normalize": False}),
    ("ViT", {"size": size(32), "resample": 1, "do_normalize": False, "do_rescale": False}),
    ("ViT", {"size": size(32), "rescale_factor": 1 / 100, "do_normalize": False}),
    ("ViT", {"size": size(32), "do_rescale": False, "image_mean": [120, 110, 100], "image_std": [60, 50, 40]}),
]


@pytest.mark.parametrize(("family", "settings"), PROCESSORS)
def test_images_are_what_the_transformers_processor_gives(family, settings):
    resnet()
    getattr(transformers, f"{family}ImageProcessor")(**settings).save_pretrained("hub")
    source = load("hub", LoadOptions()).accepting(Preprocessing())
    processor = transformers.AutoImageProcessor.from_pretrained("hub")

    def reference(image):
        return processor(image, return_tensors="pt").pixel_values[0]

    assert_same_pixels(source.preprocessing, source.input_shape, reference, grey_levels=2.5)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        ("Perceiver", {"size": size(32), "crop_size": size(36)}),  # crops first
        ("CLIP", {"size": {"shortest_edge": 28}, "crop_size": size(32)}),  # pads
        ("CLIP", {"do_resize": False, "crop_size": size(32)}),
        ("CLIP", {"size": {"shortest_edge": 32}, "do_center_crop": False}),
        ("CLIP", {"size": {"shortest_edge": 32, "longest_edge": 96}, "crop_size": size(32)}),
    ],
)
def test_other_processors_are_refused_by_name(family, settings):
    resnet()
    getattr(transformers, f"{family}ImageProcessor")(**settings).save_pretrained("hub")
    with pytest.raises(LrxError, match=f"{family}ImageProcessor.*--resize"):
        export("hub")


def test_options_replace_a_processor_that_is_refused():
    resnet()
    transformers.PerceiverImageProcessor(size=size(32), crop_size=size(36)).save_pretrained("hub")
    result = export("hub", normalize="unit", resize=36)
    assert Preprocessing.from_json(stored(result.output)[METADATA_KEY]) == Preprocessing("unit", resize=36)
    assert "not the model's own" in "".join(result.assumptions)


def test_the_task_is_stored_and_a_stretch_follows_the_input_size():
    resnet(problem_type="multi_label_classification")
    transformers.ViTImageProcessor(size=size(32)).save_pretrained("hub")
    entries = stored(export("hub", input_shape=(3, 16, 24)).output)
    assert entries[TASK_KEY] == "multilabel"
    assert Preprocessing.from_json(entries[METADATA_KEY]).stretch == (16, 24)
    assert stored(export("hub", "other.onnx", task="regression").output)[TASK_KEY] == "regression"


@pytest.mark.parametrize(
    ("head", "problem", "task"),
    [
        ("BertForSequenceClassification", "regression", "regression"),
        ("BertForSequenceClassification", "single_label_classification", "classification"),
        ("BertForSequenceClassification", None, None),
        ("BertModel", "single_label_classification", "raw"),
    ],
)
def test_problem_type_is_the_task_of_a_classifier(head, problem, task):
    bert(head, problem_type=problem)
    assert load("hub", LoadOptions()).task == task


def test_sentence_pairs_score_as_in_transformers():
    model = bert()
    tokenizer = transformers.BertTokenizer(vocab={word: index for index, word in enumerate(WORDS)})
    tokenizer.save_pretrained("hub")
    pairs = tokenizer(["a b", "c"], ["b c a a", "a"], padding=True, return_tensors="pt")
    np.testing.assert_allclose(run(export("hub").output, **pairs)[0], model(**pairs).logits, atol=1e-5)


def example_inputs(shape=None):
    source = load("hub", LoadOptions())
    return list(with_processor_inputs(source, choose_example(source, None, shape), from_user=False).inputs)


def test_which_text_inputs_are_exported():
    bert()
    assert example_inputs() == example_inputs((12,)) == ["input_ids", "attention_mask", "token_type_ids"]
    transformers.BertTokenizer(model_input_names=["input_ids", "attention_mask"]).save_pretrained("hub")
    assert example_inputs() == ["input_ids", "attention_mask"]
    bert(type_vocab_size=1)
    transformers.BertTokenizer().save_pretrained("hub")
    assert example_inputs() == ["input_ids", "attention_mask"]
    transformers.BertTokenizer(model_input_names=["input_ids", "position_ids"]).save_pretrained("hub")
    with pytest.raises(LrxError, match=r"position_ids.*--example"):
        example_inputs()


@pytest.mark.parametrize("masked", [False, True])
def test_an_audio_model_gets_a_mask_if_its_feature_extractor_gives_one(masked):
    convolutions = {"conv_dim": [4], "conv_stride": [4], "conv_kernel": [4], "num_conv_pos_embedding_groups": 2}
    config = transformers.Wav2Vec2Config(**TINY, **convolutions, num_hidden_layers=1, num_conv_pos_embeddings=4)
    model = saved(transformers.Wav2Vec2ForSequenceClassification(config))
    extractor = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=masked)
    extractor.save_pretrained("hub")
    sounds = [torch.randn(length).numpy() for length in (24, 64)]
    fed = extractor(sounds, sampling_rate=16000, padding=True, return_tensors="pt")
    feeds = fed if masked else {"input": fed.input_values}
    logits = run(export("hub", input_shape=(64,)).output, **feeds)[0]
    np.testing.assert_allclose(logits, model(**fed).logits, atol=1e-4)


def test_a_detector_keeps_the_pixel_mask_of_its_example():
    backbone = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[4], depths=[1], layer_type="basic")
    layers = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    config = transformers.DetrConfig(backbone_config=backbone, d_model=16, num_queries=2, init_std=0.5, **layers)
    model = saved(transformers.DetrForObjectDetection(config))
    processor = transformers.DetrImageProcessor(size={"shortest_edge": 32, "longest_edge": 32})
    processor.save_pretrained("hub")
    pixels = np.random.default_rng(0).integers(256, size=(32, 20, 3), dtype=np.uint8)
    padded = processor([Image.fromarray(pixels), Image.fromarray(pixels.swapaxes(0, 1))], return_tensors="pt")
    logits = run(export("hub", example=dict(padded)).output, **padded)[0]
    np.testing.assert_allclose(logits, model(**padded).logits, atol=1e-4)


def test_surplus_weights_are_refused_unless_pretraining_left_them():
    bert(num_hidden_layers=2)
    change_config(num_hidden_layers=1)
    with pytest.raises(LrxError, match=r"encoder\.layer\.1\."):
        export("hub")
    bert()
    change_config(architectures=["BertModel"])
    with pytest.raises(LrxError, match=r"classifier\.weight"):
        export("hub")
    bert("BertForPreTraining")
    change_config(architectures=["BertForMaskedLM"])
    assert "bert.pooler.dense.weight" in load("hub", LoadOptions()).assumptions[0]


def timm_folder(**published):
    model = timm.create_model("test_resnet", num_classes=2)
    model.pretrained_cfg |= {"input_size": (3, 32, 32), **published}
    timm.models.save_for_hf(model, "hub", safe_serialization="both")
    return timm.create_model("local-dir:hub", pretrained=True)


@pytest.mark.parametrize(
    "published",
    [
        {"crop_mode": "center", "crop_pct": 0.9, "interpolation": "bilinear"},
        {"crop_mode": "center", "crop_pct": 1.0, "interpolation": "nearest"},
        {"crop_mode": "center", "crop_pct": 0.95, "input_size": (3, 24, 56)},
        {"crop_mode": "squash", "crop_pct": 1.0, "interpolation": "lanczos"},
        {"crop_mode": "squash", "crop_pct": 0.9, "input_size": (3, 32, 24)},
        {"crop_mode": None, "crop_pct": None, "interpolation": None},
    ],
)
def test_images_are_what_the_timm_transform_gives(published):
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(timm_folder(**published)))
    source = load("hub", LoadOptions()).accepting(Preprocessing())
    assert_same_pixels(source.preprocessing, source.input_shape, transform, grey_levels=0.01)


@pytest.mark.parametrize("published", [{"crop_mode": "border"}, {"crop_pct": 1.15}, {"interpolation": "box"}])
def test_other_timm_settings_are_refused_by_name(published):
    timm_folder(**published)
    with pytest.raises(LrxError, match=f"{next(iter(published))}.*--resize"):
        export("hub")


def test_tensors_that_a_timm_model_does_not_use_are_named():
    torch.save(timm_folder().state_dict() | {"total_ops": torch.zeros(1)}, "hub/pytorch_model.bin")
    Path("hub/model.safetensors").unlink()
    assert "(total_ops)" in load("hub", LoadOptions()).assumptions[0]


def test_the_weights_file_is_the_one_that_timm_loads():
    model = timm_folder()
    other = {name: torch.zeros_like(tensor) for name, tensor in model.state_dict().items()}
    for name in ("epoch1", "epoch2"):
        safetensors.torch.save_file(other, f"hub/{name}.safetensors")
    for preferred in ("model.safetensors", "pytorch_model.bin"):
        assert load("hub", LoadOptions()).module.fc.weight.equal(model.fc.weight)
        Path("hub", preferred).unlink()
    with pytest.raises(LrxError, match=r"epoch1\.safetensors, epoch2\.safetensors"):
        export("hub")
