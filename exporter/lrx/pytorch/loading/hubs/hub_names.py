"""Models that are named as on the Hugging Face Hub, and downloading them into its cache."""

import re
from pathlib import Path

from lrx.core.errors import LrxError, first_line
from lrx.core.progress import stage

_PREFIX = "hf:"
_OWNER_AND_NAME = re.compile(r"(\w[\w.-]*)/\w[\w.-]*")
_FILE_ENDINGS = (".pt", ".pth", ".pt2", ".bin", ".ckpt", ".tar", ".pkl", ".safetensors", ".onnx", ".ts", ".jit")
_FILES = ["*.json", "*.txt", "*.model", "model*.safetensors", "*_Dense/*"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*"]


def hub_name(model: object) -> str | None:
    """The name in `hf:NAME` or `OWNER/NAME`. What looks like a mistyped path is never sent to the Hub."""
    if not isinstance(model, str):
        return None
    if model.startswith(_PREFIX):
        return model.removeprefix(_PREFIX)
    match = _OWNER_AND_NAME.fullmatch(model)
    return model if match and not Path(match[1]).exists() and not model.lower().endswith(_FILE_ENDINGS) else None


def download(name: str, trust: bool) -> Path:
    """The model's folder. Python files come only with `trust`, and pickled weights only if there are no others."""
    try:
        from huggingface_hub import snapshot_download

        def fetch(patterns: list[str]) -> Path:
            return Path(str(snapshot_download(name, allow_patterns=patterns, ignore_patterns=_OTHER_RUNTIMES)))

        with stage(f"Downloading {name}"):
            folder = fetch([*_FILES, "*.py"] if trust else _FILES)
            return folder if any(folder.glob("*.safetensors")) else fetch(["pytorch_model*.bin"])
    except Exception as error:  # the client raises those of its HTTP library too
        raise LrxError(
            f"{name}: is no file or folder here, and could not be downloaded from the Hugging Face Hub "
            f"({first_line(error)}). Check the name, or give the model's folder."
        ) from error
