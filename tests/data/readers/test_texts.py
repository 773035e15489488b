"""Text data, compared with what transformers' tokenizer makes of it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lrx.calibration.text_batches import unpadded_batches
from lrx.core.errors import LrxError
from lrx.core.preprocessing import Preprocessing
from lrx.core.tasks import Task
from lrx.core.tensors import TensorSpec
from lrx.data.batch import in_cpu_pieces, regrouped
from lrx.data.labels.encoder import Labels
from lrx.data.options import DataOptions
from lrx.data.sources import open_data
from lrx.pytorch.loading.hubs.transformers_tokenizers import stored_tokenizer
from tests.text_models import sentences, tokenizer, transformers

NAMES = ("input_ids", "attention_mask", "token_type_ids")
TEXTS = ['"Ba", ce; dis', "# fo GU", "12", "ha " * 40, "bé [SEP] 東京", "ca"]


def opened(source, library=None, length=None, names=NAMES, **options):
    stored = stored_tokenizer(library or tokenizer(), transformers.BertConfig())
    record = DataOptions(**options).preprocessing(Preprocessing(tokenizer=stored, classes=("bad", "good")))
    inputs = [TensorSpec(name, np.dtype(np.int64), (None, length)) for name in names]
    return open_data(source, inputs, record, DataOptions(**options), labels=Labels(Task.CLASSIFICATION, 2))


def assert_encodes(batch, texts, library=None, **settings):
    expected = (library or tokenizer())(texts, **{"padding": True, "truncation": True} | settings)
    assert {name: values.tolist() for name, values in batch.inputs.items()} == dict(expected)


@pytest.mark.parametrize("side", ["right", "left"])
def test_every_batch_is_what_transformers_gives_for_its_texts(side):
    library = tokenizer(padding_side=side, truncation_side=side)
    lines = [*TEXTS, "", *sentences(20)]
    Path("lines.txt").write_text("\r\n".join(lines), encoding="utf-8-sig", newline="")
    data = opened("lines.txt", library)
    by_length = list(data.batches_by_length(4))
    for batch in [*data.batches(5), *by_length, *regrouped(data.shuffled(20, 3, np.random.default_rng(0)), 7)]:
        assert_encodes(batch, [lines[int(name)] for name in batch.names], library)
    assert sorted(int(name) for batch in by_length for name in batch.names) == [i for i, x in enumerate(lines) if x]
    lengths = np.concatenate([batch.inputs["attention_mask"].sum(axis=1) for batch in by_length])
    assert (np.diff(lengths) >= 0).all()


@pytest.mark.parametrize("side", ["right", "left"])
def test_a_cpu_gets_little_padding_and_few_tokens_at_a_time(side):
    library = tokenizer(padding_side=side)
    texts = ["ba"] * 30 + sentences(20) + ["ha " * 40] * 150
    (whole,) = opened(texts, library).batches_by_length(len(texts))
    pieces = list(in_cpu_pieces(whole))
    for piece in pieces:
        assert_encodes(piece, [texts[int(name)] for name in piece.names], library)
    assert tuple(name for piece in pieces for name in piece.names) == whole.names
    sizes = [len(piece) * piece.length for piece in pieces]
    assert len(pieces) < 8 and max(sizes) <= 2048 and sum(sizes) < 1.02 * whole.inputs["attention_mask"].sum()


def test_a_model_of_one_length_gets_that_length(monkeypatch):
    notes = []
    monkeypatch.setattr("lrx.data.preprocessing.tokenizing.note", notes.append)
    assert_encodes(next(opened(TEXTS, length=8).batches(9)), TEXTS, padding="max_length", max_length=8)
    assert len(notes) == 1 and "limit of 8 tokens" in notes[0]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.csv", lambda frame, name: frame.to_csv(name)),
        ("a.csv", lambda frame, name: frame.to_csv(name, sep=";", index=False)),
        ("a.tsv", lambda frame, name: frame.to_csv(name, sep="\t", index=False)),
        ("a.parquet", lambda frame, name: frame.to_parquet(name)),
    ],
)
def test_a_column_of_a_table(name, write):
    texts = [*TEXTS, "ba\nce"]
    write(pd.DataFrame({"Review": texts, "label": ["good", "bad"] * 3 + ["good"]}), name)
    (batch,) = opened(name, text="review").batches(9)
    assert_encodes(batch, texts)
    assert batch.labels.tolist() == [1, 0, 1, 0, 1, 0, 1]


def test_a_list_with_labels_and_a_limit():
    (batch,) = opened((TEXTS, [0, 0, 0, 1, 1, 1]), limit=2).batches(9)
    assert batch.labels.tolist() == [0, 1]
    assert_encodes(batch, [TEXTS[int(name)] for name in batch.names])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("text,y\nba,0", {}, "Its columns are text, y. Name one with --text"),
        ("text,y\nba,0", {"text": "review"}, "has no column 'review'"),
        ("text,y\nba,0", {"text": "text", "target": "z"}, "has no column 'z'"),
        ("text\nba, ce", {"text": "text"}, "line 2 has 2 cells"),
        ("text,y\nba,0\n,1", {"text": "text"}, "line 3 has no text"),
        ("text,y\n", {"text": "text"}, "holds no inputs"),
        ("text\nba", {"text": "text", "names": (*NAMES, "pixel_values")}, "but the model takes"),
    ],
)
def test_refusals(content, options, message):
    Path("a.csv").write_text(content)
    with pytest.raises(LrxError, match=message):
        opened("a.csv", **options)


def test_text_needs_a_tokenizer():
    with pytest.raises(LrxError, match="stores no tokenizer"):
        open_data(["ba"], [TensorSpec("x", np.dtype(np.int64), (None, None))], Preprocessing(), labels=None)


def test_calibration_batches_hold_every_text_once_and_no_padding():
    texts = sentences(300)
    batches = unpadded_batches(list(regrouped(opened(texts).batches(32), 1)), np.random.default_rng(0))
    assert sorted(row for each in batches for row in each["input_ids"].tolist()) == sorted(tokenizer()(texts).input_ids)
    assert batches[0]["input_ids"].size == max(each["input_ids"].size for each in batches)
