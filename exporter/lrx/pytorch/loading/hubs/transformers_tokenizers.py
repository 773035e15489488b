"""A transformers tokenizer as the JSON of the `tokenizers` library, which runs without transformers."""

from typing import Any

from tokenizers import Tokenizer

from lrx.data.preprocessing.tokenizing import ENCODED

_NO_LIMIT = 10**9  # transformers gives a larger length for a tokenizer that has none
_PROBES = ["The quick brown fox, aged 12, isn't here.", "  Ünïcode\tand  spaces 東京 🙂 ", "a"]


def stored_tokenizer(tokenizer: Any, config: Any) -> str | None:
    """With its truncation and padding set. None if that would not give the tokens that transformers gives."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        return None
    stored = Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    stored.no_padding()
    stored.no_truncation()
    for text in [*_PROBES, " a ".join(tokenizer.all_special_tokens)]:
        expected = tokenizer(text)
        found = stored.encode(text)
        if any(name not in ENCODED or values != getattr(found, ENCODED[name]) for name, values in expected.items()):
            return None
    positions = getattr(config.get_text_config(), "max_position_embeddings", None) or -1  # XLNet gives -1 itself
    limit = min(tokenizer.model_max_length, positions if positions > 0 else _NO_LIMIT)
    if limit < _NO_LIMIT:
        stored.enable_truncation(int(limit), direction=tokenizer.truncation_side)
    # A decoder that classifies finds the end of a text by the padding token of its config.
    candidates = (tokenizer.pad_token_id, getattr(config, "pad_token_id", None), 0)
    pad_id = next(each for each in candidates if each is not None)
    stored.enable_padding(
        direction=tokenizer.padding_side,
        pad_id=pad_id,
        pad_type_id=tokenizer.pad_token_type_id,
        pad_token=stored.id_to_token(pad_id) or "",
    )
    return str(stored.to_str())
