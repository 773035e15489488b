"""sentence-transformers folders and Hub names, compared with that library's own embeddings."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer

import lrx
from lrx.api.loading import open_model
from lrx.core.errors import LrxError
from lrx.pytorch.loading.hubs.hub_names import hub_name
from lrx.pytorch.loading.hubs.sentence_layers import POOLINGS
from lrx.pytorch.loading.load import load
from lrx.pytorch.loading.torch_model import LoadOptions
from lrx.runtime.session import Session
from tests.text_models import saved_bert, sentences, tokenizer

library = pytest.importorskip("sentence_transformers")
modules = pytest.importorskip("sentence_transformers.sentence_transformer.modules")

TEXTS = [*sentences(5), "BA ce " * 30]


def save(*later):
    saved_bert("BertModel", "bert")
    library.SentenceTransformer(modules=[modules.Transformer("bert"), *later], device="cpu").save(
        "hub", create_model_card=False
    )


def expected():
    return library.SentenceTransformer("hub", device="cpu").encode(TEXTS)


def test_a_hub_name_exports_with_its_pooling_dense_layers_and_normalisation(monkeypatch):
    save(modules.Pooling(32, tuple(POOLINGS)), modules.Dense(32 * len(POOLINGS), 12), modules.Normalize())
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: {"owner/tiny-v1.5": "hub"}[name])
    result = lrx.export("owner/tiny-v1.5")
    assert result.output.name == "tiny-v1.5.onnx"
    loaded = open_model(result.output)
    assert loaded.eval_model().task == "embedding"
    found = Session(loaded.model).run(next(loaded.data(TEXTS).batches(8)).inputs)
    np.testing.assert_allclose(found["sentence_embedding"], expected(), atol=1e-5)


def test_the_settings_of_an_older_folder():
    save(modules.Pooling(32))
    tokenizer(do_lower_case=False).save_pretrained("hub")
    switches = {"word_embedding_dimension": 32, "pooling_mode_mean_tokens": True, "pooling_mode_cls_token": True}
    Path("hub/1_Pooling/config.json").write_text(json.dumps(switches))
    Path("hub/sentence_bert_config.json").write_text(json.dumps({"max_seq_length": 10, "do_lower_case": True}))
    source = load("hub", LoadOptions())
    encoded = Tokenizer.from_str(source.preprocessing.tokenizer).encode_batch(TEXTS)
    found = source.module(*(torch.tensor([getattr(x, key) for x in encoded]) for key in ("ids", "attention_mask")))
    np.testing.assert_allclose(found["sentence_embedding"].detach(), expected(), atol=1e-5)


def test_what_cannot_be_reproduced_is_refused():
    save(modules.Pooling(32), modules.LayerNorm(32))
    with pytest.raises(LrxError, match="the modules Transformer, Pooling, LayerNorm"):
        load("hub", LoadOptions())


def test_a_mistyped_path_is_not_taken_for_a_hub_name():
    Path("runs").mkdir()
    assert [hub_name(name) for name in ("a/b.c", "hf:gpt2")] == ["a/b.c", "gpt2"]
    assert not any(map(hub_name, ["runs/best", "lost/best.pt", "best", "./a/b", "/a/b", "a/b/c", Path("a/b")]))
