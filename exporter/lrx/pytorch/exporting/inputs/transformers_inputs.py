"""The inputs that a transformers tokenizer or processor feeds beside the main one, such as masks and segment ids."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from lrx.core.errors import LrxError
from lrx.pytorch.exporting.inputs.examples import Example
from lrx.pytorch.exporting.inputs.shape_plan import reference_run
from lrx.pytorch.flat_model import FlatModel, Tensors
from lrx.pytorch.loading.torch_model import TorchModel


def with_processor_inputs(source: TorchModel, example: Example, *, from_user: bool) -> Example:
    """A random `example` of the main input, with the others added. The user's own example stays as it is."""
    if len(source.processor_inputs) < 2:
        return example
    main_name, *others = source.processor_inputs
    if from_user:
        return _noting_absent(example, others)
    if unknown := [name for name in others if name not in _MAKERS]:
        raise LrxError(
            f"{source.architecture}: its tokenizer or processor also feeds {', '.join(unknown)}, which lrx cannot "
            "make up. Save a batch of all its inputs with numpy.savez, and add --example INPUTS.npz."
        )
    (main,) = example.inputs.values()
    inputs = {main_name: main} | {name: _MAKERS[name](main, source.module.config) for name in others}
    return replace(example, inputs=_without_ignored(source.module, inputs))


def _noting_absent(example: Example, names: list[str]) -> Example:
    if not (absent := [name for name in names if name not in example.inputs]):
        return example
    remark = f"The export has only the example's inputs. The tokenizer or processor also feeds {', '.join(absent)}."
    return replace(example, assumptions=(*example.assumptions, remark))


def _without_ignored(module: nn.Module, inputs: Tensors) -> Tensors:
    """Some models accept segment ids or a pixel mask and never read them, so a graph can have no such input."""
    for name in inputs.keys() & {"token_type_ids", "pixel_mask"}:
        fewer = {key: tensor for key, tensor in inputs.items() if key != name}
        if all(map(torch.equal, _outputs(module, inputs), _outputs(module, fewer))):
            inputs = fewer
    return inputs


def _outputs(module: nn.Module, inputs: Tensors) -> list[torch.Tensor]:
    return list(reference_run(FlatModel(module, list(inputs)), inputs).outputs.values())


def _attention_mask(main: torch.Tensor, config: Any) -> torch.Tensor:
    """The second row is padded, so that the trace takes the path that reads the mask."""
    dtype = torch.int32 if main.is_floating_point() else torch.int64  # as audio feature extractors and tokenizers give
    mask = torch.ones(main.shape[:2], dtype=dtype)
    mask[1, mask.shape[1] // 2 + 1 :] = 0
    return mask


def _token_type_ids(main: torch.Tensor, config: Any) -> torch.Tensor:
    """Pairs of sentences, whose second starts at another place in each row."""
    if getattr(config, "type_vocab_size", 2) == 1:
        return torch.zeros_like(main)
    rows, length = main.shape
    starts = length // torch.arange(2, rows + 2)
    return (torch.arange(length) >= starts[:, None]).long()


def _pixel_mask(main: torch.Tensor, config: Any) -> torch.Tensor:
    """The second image is padded below and on its right."""
    rows, _, height, width = main.shape
    mask = torch.ones(rows, height, width, dtype=torch.int64)
    mask[1, height // 2 :] = 0
    mask[1, :, width // 2 :] = 0
    return mask


_MAKERS: dict[str, Callable[[torch.Tensor, Any], torch.Tensor]] = {
    "attention_mask": _attention_mask,
    "token_type_ids": _token_type_ids,
    "pixel_mask": _pixel_mask,
}
