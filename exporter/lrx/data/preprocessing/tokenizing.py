"""Turning texts into a model's inputs, with the tokenizer that is stored in it."""

from collections.abc import Sequence

import numpy as np

from lrx.core.errors import LrxError, first_line
from lrx.core.progress import note
from lrx.core.tensors import MASK_INPUT, Feeds, TensorSpec
from lrx.data.names import listed
from lrx.data.padding import Padding

# For each input that a tokenizer can feed, the attribute of its encodings.
ENCODED = {"input_ids": "ids", MASK_INPUT: "attention_mask", "token_type_ids": "type_ids"}


class TextEncoder:
    """`padding` is None for a model that takes only one length, to which every text is then padded or cut."""

    def __init__(self, stored: str | None, inputs: Sequence[TensorSpec], title: str) -> None:
        from tokenizers import Tokenizer

        _require_text_model(stored, inputs, title)
        try:
            self._tokenizer = Tokenizer.from_str(str(stored))
        except Exception as error:  # the library raises nothing narrower
            raise LrxError(f"The model's tokenizer is damaged ({first_line(error)}). Export it again.") from error
        self._inputs = inputs
        self._title = title
        self._noted = False
        settings = self._tokenizer.padding or {"pad_id": 0, "pad_type_id": 0, "direction": "right"}
        length = (inputs[0].shape or (None, None))[1]
        self._tokenizer.enable_padding(**settings | {"length": length})
        if length:
            self._tokenizer.enable_truncation(**(self._tokenizer.truncation or {}) | {"max_length": length})
        values = {"input_ids": settings["pad_id"], MASK_INPUT: 0, "token_type_ids": settings["pad_type_id"]}
        self.padding = None if length else Padding(values, settings["direction"] == "left")

    def __call__(self, texts: Sequence[str]) -> Feeds:
        try:
            encodings = self._tokenizer.encode_batch_fast(list(texts))
        except Exception as error:
            raise LrxError(f"{self._title}: the model's tokenizer refused a text ({first_line(error)}).") from error
        if not self._noted and any(each.overflowing for each in encodings):
            self._noted = True
            note(f"{self._title}: texts longer than the model's limit of {len(encodings[0]):,} tokens are cut to it.")
        return {
            spec.name: np.array([getattr(each, ENCODED[spec.name]) for each in encodings], spec.dtype)
            for spec in self._inputs
        }


def _require_text_model(stored: str | None, inputs: Sequence[TensorSpec], title: str) -> None:
    if stored is None:
        raise LrxError(
            f"{title}: is text, but the model stores no tokenizer. Export it from a Hugging Face name or a folder "
            "that holds its tokenizer, or give the tokens as an .npz."
        )
    names = [spec.name for spec in inputs]
    if not {"input_ids", MASK_INPUT} <= set(names) <= set(ENCODED):
        raise LrxError(
            f"{title}: is text, which gives input_ids, {MASK_INPUT} and perhaps token_type_ids, but the model takes "
            f"{listed(names)}. Give an .npz with an array under each of those names."
        )
