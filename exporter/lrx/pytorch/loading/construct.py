"""Calling whatever builds a module."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from torch import nn

from lrx.core.errors import LrxError, first_line
from lrx.pytorch.loading.checkpoints import StateDict
from lrx.pytorch.loading.state_dicts.load_weights import align


def construct(builder: Callable[..., Any], name: str, arguments: Mapping[str, Any]) -> nn.Module:
    try:
        module = builder if isinstance(builder, nn.Module) else builder(**arguments)
    except Exception as error:
        raise LrxError(
            f"--arch {name}: building it with {json.dumps(dict(arguments), default=repr)} failed "
            f"""({first_line(error)}). Give its arguments as JSON, as in --arch-args '{{"num_classes": 10}}'."""
        ) from error
    if not isinstance(module, nn.Module):
        raise LrxError(f"--arch {name}: returned a {type(module).__name__}, where a torch.nn.Module was expected.")
    return module


def with_classes(build: Callable[..., nn.Module], state: StateDict) -> nn.Module:
    """`build()`, or `build(num_classes=n)` if the last layer in `state` has another number of outputs."""
    module = build()
    own = module.state_dict()
    head = next(name for name in reversed(own) if name.endswith("weight") and own[name].ndim > 1)
    stored = align(state, own)[0].get(head)
    if stored is None or stored.ndim == 0 or len(stored) == len(own[head]):
        return module
    return build(num_classes=len(stored))
