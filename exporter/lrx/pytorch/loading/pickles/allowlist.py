"""What a pickle may name without --trust.

torch's restricted unpickler calls any allowed global with arguments from the file. So only Module classes, activations,
the hooks that recompute a weight and a detector's box arithmetic are admitted as themselves. The bookkeeping of a
training run gets stand-ins.
"""

import importlib
import re
from typing import Any

import numpy as np
from torch import nn

from lrx.pytorch.loading.pickles.stand_ins import Dictionary, Inert

_LAYERS = re.compile(r"torch\.nn\.(modules\.\w+|parallel\.data_parallel)|torchvision\.(models|ops|transforms)(\.\w+)+")
_ACTIVATIONS = re.compile(
    r"(torch|torch\.nn\.functional|torch\._C\._nn)\."
    r"(relu|relu6|leaky_relu|elu|selu|celu|gelu|silu|mish|hardswish|hardsigmoid|hardtanh|softplus|sigmoid|tanh)"
)
_WEIGHT_HOOKS = re.compile(
    r"torch\.nn\.utils\.(weight_norm\.WeightNorm"
    r"|prune\.(PruningContainer|Identity|CustomFromMask|(Random|L1)Unstructured|(Random|Ln)Structured))"
)
# A detector's helpers that hold only numbers. Those that only its training uses are bookkeeping.
_DETECTOR_HELPERS = re.compile(r"torchvision\.(models\.detection\._utils\.Box(Linear)?Coder|ops\.poolers\.LevelMapper)")
_BOOKKEEPING = re.compile(
    r"functools\.partial|argparse\.Namespace|types\.SimpleNamespace|builtins\.(int|float|list|dict|range|slice)"
    r"|pathlib\.(_local\.)?\w*Path|datetime\.\w+|torch\.torch_version\.TorchVersion|torch\.optim\.\w+\.[A-Z]\w+"
    r"|numpy\.ndarray|numpy\._?core\.multiarray\._reconstruct|torchvision\.ops\.boxes\.box_iou"
    r"|torchvision\.models\.detection\._utils\.((SSD)?Matcher|BalancedPositiveNegativeSampler)"
)
_DICTIONARY = re.compile(
    r"collections\.defaultdict|(pytorch_lightning|lightning|lightning_fabric)\.[\w.]+\.AttributeDict"
)


def admit(name: str) -> object | None:
    """What stands for the pickled global `name`, or None if it takes --trust."""
    module, _, attribute = name.rpartition(".")
    if _ACTIVATIONS.fullmatch(name) or _WEIGHT_HOOKS.fullmatch(name) or _DETECTOR_HELPERS.fullmatch(name):
        return getattr(importlib.import_module(module), attribute, None)
    if _BOOKKEEPING.fullmatch(name):
        return Inert
    if _DICTIONARY.fullmatch(name):
        return Dictionary
    if _LAYERS.fullmatch(module):
        return _layer(module, attribute)
    return _NUMPY.get(name)


def is_module_class(found: object) -> bool:
    return isinstance(found, type) and issubclass(found, nn.Module)


def _layer(module: str, attribute: str) -> object | None:
    try:
        found = getattr(importlib.import_module(module), attribute, None)
    except ImportError:
        return None
    # A class that the module merely imported, such as fx.GraphModule, could be anything.
    return found if is_module_class(found) and _LAYERS.fullmatch(found.__module__) else None


class _Dtype(Inert):
    def __init__(self, code: str, *_: object) -> None:
        self.code = code
        self.byte_order = "="

    def __setstate__(self, state: Any) -> None:
        self.byte_order = state[1]


def _scalar(dtype: _Dtype, raw: bytes) -> Any:
    """A NumPy number. NumPy's own function would unpickle an object scalar."""
    code = dtype.byte_order + dtype.code
    return np.frombuffer(raw, code)[0] if re.fullmatch(r"[<>|=][biuf]\d", code) else Inert()


_NUMPY: dict[str, object] = {
    "numpy.dtype": _Dtype,
    "numpy.core.multiarray.scalar": _scalar,
    "numpy._core.multiarray.scalar": _scalar,
}
