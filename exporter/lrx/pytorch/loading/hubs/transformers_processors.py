"""What the tokenizer or processor in a transformers folder says about the model's inputs."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
import transformers
from PIL import Image

from lrx.core.errors import LrxError, first_line
from lrx.core.tasks import Task
from lrx.core.tensors import Array
from lrx.pytorch.flat_model import parameters
from lrx.pytorch.loading.hubs.image_processors import Unsupported, matching_record
from lrx.pytorch.loading.hubs.transformers_tokenizers import stored_tokenizer
from lrx.pytorch.loading.torch_model import TOKENS, TorchModel

_TOKENIZER_FILES = ("tokenizer_config.json", "tokenizer.json")
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")


def with_processors(source: TorchModel, folder: Path, trust: bool) -> TorchModel:
    """`source`, with the inputs that it is fed, an example or a shape of the main one, and its preprocessing."""
    module: Any = source.module
    accepted = parameters(module)
    main = module.main_input_name
    has_processor = _holds(folder, _PROCESSOR_FILES)
    fed: list[str] = []
    if main == "input_ids":
        source = replace(source, example={main: _random_tokens(module.config)})
    if main == "input_ids" or ("input_ids" in accepted and _holds(folder, _TOKENIZER_FILES)):
        tokenizer = _tokenizer(folder, trust)
        fed += _tokenizer_inputs(tokenizer, module.config)
        if main == "input_ids" and _holds(folder, _TOKENIZER_FILES):
            source = _with_tokenizer(source, tokenizer)
    if main == "pixel_values":
        source = replace(source, input_shape=_configured_shape(module.config))
        if has_processor:
            source = _with_image_processor(source, folder, trust)
    elif has_processor and "pixel_values" in accepted:
        fed.append("pixel_values")
    elif has_processor and main in ("input_values", "input_features") and _masks_audio(folder):
        fed.append("attention_mask")
    fed += source.processor_inputs
    return replace(source, processor_inputs=(main, *(name for name in accepted if name in fed and name != main)))


def _holds(folder: Path, names: tuple[str, ...]) -> bool:
    return any((folder / name).is_file() for name in names)


def _load(auto_class: Any, folder: Path, trust: bool) -> Any:
    return auto_class.from_pretrained(folder, local_files_only=True, trust_remote_code=trust)


def _random_tokens(config: Any) -> torch.Tensor:
    text = config.get_text_config()
    positions = getattr(text, "max_position_embeddings", 0)  # XLNet, which has no limit, gives -1
    length = min(TOKENS, positions // 2) if positions > 0 else TOKENS
    return torch.randint(text.vocab_size, (3, length))


def _tokenizer(folder: Path, trust: bool) -> Any:
    if _holds(folder, _TOKENIZER_FILES):
        with suppress(Exception):  # it may need a library or code of its own, which the model does not
            return _load(transformers.AutoTokenizer, folder, trust)
    return None


def _with_tokenizer(source: TorchModel, tokenizer: Any) -> TorchModel:
    with suppress(Exception):  # some take other things than a string, such as words with their boxes
        if stored := stored_tokenizer(tokenizer, source.module.config):
            return replace(source, preprocessing=replace(source.preprocessing, tokenizer=stored))
    remark = "Left out the tokenizer, which the tokenizers library cannot reproduce. Give the tokens as an .npz."
    return replace(source, assumptions=(*source.assumptions, remark))


def _tokenizer_inputs(tokenizer: Any, config: Any) -> list[str]:
    """Without a tokenizer that loads, a model that has embeddings for several segments gets segment ids."""
    if tokenizer is not None:
        return list(tokenizer.model_input_names)
    segments = ["token_type_ids"] if getattr(config, "type_vocab_size", 0) > 1 else []
    return ["input_ids", "attention_mask", *segments]


def _masks_audio(folder: Path) -> bool:
    try:
        settings, _ = transformers.FeatureExtractionMixin.get_feature_extractor_dict(folder, local_files_only=True)
    except (OSError, ValueError) as error:
        raise LrxError(f"{folder}: transformers could not read its feature extractor ({first_line(error)}).") from error
    return bool(settings.get("return_attention_mask"))


def _configured_shape(config: Any) -> tuple[int, ...] | None:
    size = getattr(config, "image_size", None)
    if not size:
        return None
    height, width = (size, size) if isinstance(size, int) else size[:2]
    return getattr(config, "num_channels", 3), height, width


def _with_image_processor(source: TorchModel, folder: Path, trust: bool) -> TorchModel:
    channels = getattr(source.module.config, "num_channels", 3)
    try:
        processor = _load(transformers.AutoImageProcessor, folder, trust)
        fed = processor(images=Image.new("L" if channels == 1 else "RGB", (64, 64)), return_tensors="pt")
        shape = tuple(fed["pixel_values"].shape[1:])
    except Exception as error:
        return replace(source, unsupported=f"transformers could not run its image processor ({first_line(error)})")
    source = replace(source, processor_inputs=tuple(fed))
    if len(shape) == 3 and shape[0] == channels:
        source = replace(source, input_shape=shape)

    def pixel_values(image: Image.Image) -> Array:
        try:
            return processor(images=image, return_tensors="pt")["pixel_values"][0].numpy()
        except Exception as error:
            raise Unsupported(f"fails on an image of {image.height}×{image.width} ({first_line(error)})") from error

    try:
        record = matching_record(pixel_values, channels, whole_images=source.task is Task.DETECTION)
    except Unsupported as reason:
        return replace(source, unsupported=f"its image processor, {type(processor).__name__}, {reason}")
    return replace(source, preprocessing=source.preprocessing.overridden_by(record))
