"""A transformers model in a local folder, with its task, class names, inputs and image preprocessing."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import torch

from lrx.core.errors import LrxError, first_line
from lrx.core.preprocessing import Preprocessing
from lrx.core.tasks import Task
from lrx.data.names import listed
from lrx.pytorch.flat_model import parameters
from lrx.pytorch.isolation import muted_stderr
from lrx.pytorch.loading.hubs.transformers_detectors import as_detector
from lrx.pytorch.loading.pickles.unpickle import untrusted
from lrx.pytorch.loading.torch_model import TorchModel

_TASKS = {
    "single_label_classification": Task.CLASSIFICATION,
    "multi_label_classification": Task.MULTILABEL,
    "regression": Task.REGRESSION,
}
# The heads that read problem_type. A model made from one of them inherits the setting, whatever its own outputs.
_CLASSIFIER = re.compile(r"For(Sequence|Image|Audio|Video)Classification")
_PER_TOKEN = re.compile(r"(ForTokenClassification|ForMaskedLM|ForCausalLM|LMHeadModel)$")
# What published checkpoints keep from pretraining: the pooler, the heads for masked words, and the mask's embedding.
_PRETRAINING = re.compile(
    r"(^|\.)(pooler|cls\.predictions|cls\.seq_relationship|lm_head|mask_token|masked_spec_embed)(\.|$)"
    r"|^(vocab_(transform|layer_norm|projector)|(discriminator|lm|mask)_predictions|sop_classifier|predictions)\."
)
# Counters and constants that older versions of transformers saved. They are not weights.
_NOT_LEARNED = re.compile(r"\.(num_batches_tracked|position_ids|masked_bias|attn\.bias|attention\.bias)$")


def from_folder(folder: Path, config: Mapping[str, Any], trust: bool) -> TorchModel:
    module, surplus = _load(folder, config, trust)
    module.config.use_cache = False
    name = type(module).__name__
    source = TorchModel(
        module,
        name,
        assumptions=_surplus_remarks(folder, module, surplus),
        preprocessing=Preprocessing(classes=_classes(config)),
        task=_task(module, config),
    )
    from lrx.pytorch.loading.hubs.transformers_processors import (
        with_processors,  # it imports transformers, which is optional
    )

    with muted_stderr():
        source = with_processors(source, folder, trust)
    return as_detector(source) if source.task is Task.DETECTION else source


def _task(module: Any, config: Mapping[str, Any]) -> Task | None:
    name = type(module).__name__
    if _CLASSIFIER.search(name):
        return _TASKS.get(config.get("problem_type", ""))
    if name.endswith("ForObjectDetection") and "input_ids" not in parameters(module):
        return Task.DETECTION
    if _PER_TOKEN.search(name):
        return Task.TOKENS
    headless = type(module).__module__.startswith("transformers.") and name.endswith("Model")
    return Task.RAW if headless or name.endswith("ForQuestionAnswering") else None


def _load(folder: Path, config: Mapping[str, Any], trust: bool) -> tuple[Any, Collection[str]]:
    """The model, and the names of the stored tensors that it has no place for."""
    model_class = _model_class(folder, config, trust)
    try:
        with muted_stderr():
            module, report = model_class.from_pretrained(
                folder,
                dtype=torch.float32,
                attn_implementation="eager",  # a config could otherwise name a kernel to download and run
                local_files_only=True,
                trust_remote_code=trust,
                weights_only=not trust,
                output_loading_info=True,
            )
    except Exception as error:
        raise LrxError(f"{folder}: transformers could not load it ({first_line(error)}).") from error
    if missing := sorted(report["missing_keys"]):
        raise LrxError(
            f"{folder}: has no weights for {listed(missing, 3)}, which would stay random. "
            "Check 'architectures' in its config.json."
        )
    return module, report["unexpected_keys"]


def _surplus_remarks(folder: Path, module: Any, names: Collection[str]) -> tuple[str, ...]:
    """Weights left over from pretraining are named. Any others show that config.json describes another model."""
    buffers = dict(module.named_buffers())
    weights = sorted(name for name in names if name not in buffers and not _NOT_LEARNED.search(name))
    architecture = type(module).__name__
    if lost := [name for name in weights if not _PRETRAINING.search(name)]:
        raise LrxError(
            f"{folder}: holds weights for which its {architecture} has no layer ({listed(lost, 3)}). Correct "
            "'architectures' or the sizes in its config.json. To export without those weights, load the model in "
            "transformers and save it again with save_pretrained."
        )
    if not weights:
        return ()
    return (f"Left out weights from pretraining that {architecture} does not use: {listed(weights, 3)}.",)


def _model_class(folder: Path, config: Mapping[str, Any], trust: bool) -> Any:
    try:
        import transformers
    except ImportError as error:
        raise LrxError(f"{folder}: needs transformers. Install it with: pip install 'lrx[huggingface]'") from error
    name = str((config.get("architectures") or ["AutoModel"])[0])
    found = getattr(transformers, name, None)
    if isinstance(found, type) and issubclass(found, transformers.PreTrainedModel):
        return found
    if own := [auto for auto, path in config.get("auto_map", {}).items() if str(path).endswith(f".{name}")]:
        if not trust:
            raise untrusted(folder, f"defines {name} in Python files of its own")
        return getattr(transformers, own[0])
    if name != "AutoModel":
        raise LrxError(f"{folder}: this version of transformers has no {name}. Upgrade transformers.")
    return transformers.AutoModel


def _classes(config: Mapping[str, Any]) -> tuple[str, ...] | None:
    labels = sorted((int(index), str(name)) for index, name in (config.get("id2label") or {}).items())
    return None if all(name == f"LABEL_{index}" for index, name in labels) else tuple(name for _, name in labels)
