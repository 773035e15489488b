"""Tiny transformers with a tokenizer, and texts for them."""

import numpy as np
import pytest
import torch

transformers = pytest.importorskip("transformers")

WORDS = [first + second for first in "bcdfgh" for second in "aeiou"]
LIMIT = 24  # tokens


def tokenizer(**settings):
    vocabulary = {word: i for i, word in enumerate(["[UNK]", "[CLS]", "[PAD]", "[SEP]", "[MASK]", ",", "##s", *WORDS])}
    return transformers.BertTokenizer(vocab=vocabulary, model_max_length=LIMIT, **settings)


def saved_bert(kind, folder, **settings):
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1}
    config = transformers.BertConfig(
        vocab_size=40, max_position_embeddings=40, initializer_range=0.2, **sizes, **settings
    )
    model = getattr(transformers, kind)(config).eval()
    model.save_pretrained(folder)
    tokenizer().save_pretrained(folder)
    return model


def sentences(count, seed=0):
    rng = np.random.default_rng(seed)
    return [" ".join(rng.choice(WORDS, rng.integers(3, 15))) for _ in range(count)]


def alone(model, texts):
    """The logits of each text, run by itself, and so with no padding."""
    encode = tokenizer()
    with torch.no_grad():
        return [model(**encode(text, truncation=True, return_tensors="pt")).logits[0].numpy() for text in texts]
