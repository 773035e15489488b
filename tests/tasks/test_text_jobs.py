"""The commands on text, compared with PyTorch run on one text at a time."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
from scipy.special import log_softmax, softmax
from tokenizers import Tokenizer

import lrx
from lrx.core.errors import LrxError
from lrx.data.preprocessing.tokenizing import ENCODED
from tests.text_models import alone, saved_bert, sentences, tokenizer

TEXTS = sentences(70, seed=1)


def exported(kind, folder):
    net = saved_bert(kind, folder / "hub", id2label={0: "a", 1: "b", 2: "c"})
    return SimpleNamespace(net=net, model=lrx.export(folder / "hub", folder / "model.onnx").output)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return exported("BertForSequenceClassification", tmp_path_factory.mktemp("classifier"))


@pytest.fixture(scope="module")
def tagger(tmp_path_factory):
    return exported("BertForTokenClassification", tmp_path_factory.mktemp("tagger"))


def assert_served(path, probs):
    """With nothing but the file, as the manual shows."""
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    encoded = Tokenizer.from_str(session.get_modelmeta().custom_metadata_map["lrx.tokenizer"]).encode_batch(TEXTS)
    feeds = {x.name: np.array([getattr(each, ENCODED[x.name]) for each in encoded]) for x in session.get_inputs()}
    np.testing.assert_allclose(session.run(["probs"], feeds)[0], probs, atol=1e-4)


def test_check_sweep_record_and_sample_read_a_table(classifier):
    logits = np.array(alone(classifier.net, TEXTS))
    labels = np.where(np.arange(len(TEXTS)) % 7, logits.argmax(axis=1), logits.argmin(axis=1))
    Path("a.csv").write_text("t,y\n" + "\n".join(f"{t},{'abc'[y]}" for t, y in zip(TEXTS, labels, strict=True)))
    reading = {"text": "t", "target": "y"}
    nll = -log_softmax(logits, axis=1)[np.arange(len(labels)), labels].mean()
    assert lrx.check(classifier.model, "a.csv", **reading).nll == pytest.approx(nll, rel=1e-4)
    swept = lrx.sweep(classifier.model, "a.csv", ranks=[32], calib=sentences(40), **reading)
    assert swept.rows[0].nll == pytest.approx(nll, rel=1e-3)
    stats = lrx.record(classifier.model, sentences(100), holdout="a.csv", **reading).output
    found = lrx.sample(classifier.model, "a.csv", stats=stats, method="plain", **reading)
    np.testing.assert_allclose(found.arrays["probs"], softmax(logits / found.temperature, axis=1), atol=1e-4)
    assert found.names == tuple(map(str, range(len(TEXTS))))
    assert found.labels.tolist() == labels.tolist()
    singly = lrx.sample(classifier.model, TEXTS[:3], stats=stats, method="plain", batch_size=1)
    np.testing.assert_allclose(singly.arrays["novelty"], found.arrays["novelty"][:3], rtol=1e-2, atol=1e-3)
    assert_served(lrx.bundle(classifier.model, stats=stats, method="plain").output, found.arrays["probs"])


def test_tokens_are_scored_without_their_padding(tagger):
    other = saved_bert("BertForTokenClassification", "other", id2label={0: "a", 1: "b", 2: "c"}, hidden_act="relu")
    ours, theirs = (np.concatenate(alone(net, TEXTS)) for net in (other, tagger.net))
    found = lrx.check(lrx.export("other").output, TEXTS, against=tagger.model)
    agreement = 100 * np.mean(ours.argmax(axis=1) == theirs.argmax(axis=1))
    kl = (softmax(theirs, axis=1) * (log_softmax(theirs, axis=1) - log_softmax(ours, axis=1))).sum(axis=1).mean()
    error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    assert (found.task, agreement < 100) == ("tokens", True)
    assert (found.agreement, found.drop) == pytest.approx((agreement, 100 - agreement))
    assert (found.kl, found.relative_error) == pytest.approx((kl, error), rel=1e-3)


def test_labels_for_each_position(tagger):
    arrays = dict(tokenizer()(TEXTS, padding=True, return_tensors="np"))
    labels = np.random.default_rng(0).integers(3, size=arrays["input_ids"].shape)
    labels[:, 0] = -100
    truth = labels[arrays["attention_mask"] == 1]
    right = np.concatenate(alone(tagger.net, TEXTS)).argmax(axis=1) == truth
    assert lrx.check(tagger.model, arrays | {"labels": labels}).top1 == pytest.approx(100 * right[truth >= 0].mean())
    with pytest.raises(LrxError, match="no uncertainty"):
        lrx.record(tagger.model, TEXTS, holdout=TEXTS)


@pytest.mark.parametrize("options", [{"precision": "int8", "max_drop": 10}, {"precision": "fp16"}])
def test_a_compressed_model_keeps_its_tokenizer_and_its_answers(tagger, no_clock, options):
    Path("lines.txt").write_text("\n".join(sentences(200)))
    result = lrx.rewrite(tagger.model, calib="lines.txt", **options)
    assert result.bytes_after < result.bytes_before
    assert lrx.check(result.output, TEXTS, against=tagger.model).agreement > 85
