"""`--max-drop` with a precision. No timing comes from a clock."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest

import lrx
from lrx.graph.layers import find_layers
from lrx.rewriting.speedup import Speedup
from tests.graphs import normal, run, saved, truncated

pytestmark = pytest.mark.usefixtures("no_clock")

TEXT = "g (float[N, 64] x) => (float[N, 10] y) { [a] h = MatMul(x, v) r = Relu(h) [b] y = MatMul(r, w) }"
V = (truncated(normal(64, 128), 16) + 0.01 * normal(64, 128, seed=1)).astype(np.float32)
W = normal(128, 10) / 4


def search(**options):
    return lrx.rewrite(saved("model.onnx", TEXT, v=V, w=W), max_drop=2, calib=normal(600, 64), device="cpu", **options)


def with_speeds(monkeypatch, *, alone, with_pairs):
    def speedup(_, model):
        ratio = with_pairs if len(find_layers(model)) > 2 else alone
        return Speedup(ratio, ratio - 0.05, ratio + 0.05, 1)

    monkeypatch.setattr("lrx.rewriting.verify.Judge.speedup", speedup)


@pytest.mark.parametrize("precision", ["int8", "fp16"])
@pytest.mark.parametrize("optimize", ["speed", "size"])
def test_the_best_model_that_passes_is_written(precision, optimize):
    result = search(precision=precision, optimize=optimize)
    (chosen,) = [each for each in result.frontier if each.chosen]
    assert chosen.fraction and chosen.bytes == result.bytes_after == min(x.bytes for x in result.frontier if x.passed)
    assert result.speedup == chosen.speedup and result.confirmed_drop.value <= 2
    x = normal(4000, 64, seed=7)
    probs = np.exp(logits := np.maximum(x.astype(float) @ V, 0) @ W) / np.exp(logits).sum(axis=1, keepdims=True)
    answers = run(result.output, x=x)[0].argmax(axis=1)
    assert 100 * np.mean(probs.max(axis=1) - probs[np.arange(len(x)), answers]) <= 2
    if precision == "fp16":  # a CPU would be slower if it computed in it
        assert result.layers[0].precision.startswith("fp16 weights" if optimize == "speed" else "fp16")


def test_precision_alone_is_written_when_it_is_fastest(monkeypatch, caplog):
    with_speeds(monkeypatch, alone=2.0, with_pairs=1.5)
    with caplog.at_level("INFO", "lrx"):
        result = search(precision="int8", optimize="speed")
    assert [(x.rank, x.precision) for x in result.layers] == [(None, "int8")] * 2
    assert any(each.passed and each.fraction for each in result.frontier) and "alone is best" in caplog.text


def test_a_gain_within_the_spread_of_the_timings_does_not_count(monkeypatch):
    with_speeds(monkeypatch, alone=1.0, with_pairs=1.02)
    first, *others = search(precision="int8", optimize="speed").frontier
    assert first.chosen and {each.set_aside for each in others if each.passed} == {"not clearly faster"}


@pytest.mark.parametrize("precision", ["int8", None])
def test_a_slower_model_is_never_written(monkeypatch, precision):
    with_speeds(monkeypatch, alone=0.8, with_pairs=0.9)
    with pytest.raises(lrx.QualityError, match="no faster model"):
        search(precision=precision, optimize="speed")
    assert [path.name for path in Path().iterdir()] == ["model.onnx"]


def test_every_stage_knows_its_length_so_that_the_time_left_can_be_shown():
    lengths = {}

    def watch(title, total):
        lengths[title] = total
        return nullcontext(lambda _: None)

    with lrx.watching(watch):
        search(precision="int8", optimize="speed")
    assert len(lengths) > 5 and None not in lengths.values()


def test_a_tagger_keeps_its_rare_entities():
    text = """g (float[N, 12, 64] x) => (float[N, 12, 10] y) {
        [a] h = MatMul(x, v) r = Relu(h) [b] z = MatMul(r, w) y = Add(z, b) }"""
    x = normal(2000, 12, 64, seed=7)
    logits = np.maximum(x.astype(float) @ V, 0) @ W
    bias = np.zeros(10, np.float32)
    bias[0] = np.percentile(logits[..., 1:].max(axis=2) - logits[..., 0], 97)  # 3% of the positions are entities
    source = saved("model.onnx", text, v=V, w=W, b=bias)
    result = lrx.rewrite(source, max_drop=3, calib=normal(600, 12, 64), task="tokens", device="cpu")
    tags = (logits + bias).argmax(axis=2)
    kept = run(result.output, x=x)[0].argmax(axis=2) == tags
    assert result.weights_after < result.weights_before and kept[tags > 0].mean() > 0.9
