"""`rewrite` measures what it writes, and writes nothing that it has seen to be wrecked."""

import json
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

import lrx
from lrx.cli.main import app
from lrx.core.drop import Drop
from lrx.rewriting.drop_limit import DropLimit
from tests.graphs import normal, run, saved, truncated

TWICE = "g (float[N, 32] x) => (float[N, 32] y) { h = MatMul(x, w) r = Relu(h) y = MatMul(r, w) }"


@pytest.mark.parametrize("option", ["--data", "--calib"])
def test_a_wrecked_model_is_not_written(digits, option):
    words = ["rewrite", str(digits.model), "--rank", "1", option, str(digits.test), "--save-ranks", "ranks.json"]
    refused = CliRunner().invoke(app, words)
    assert (refused.exit_code, list(Path().iterdir())) == (1, []) and "wrecked" in refused.stderr
    assert CliRunner().invoke(app, [*words, "--force"]).exit_code == 0
    assert np.mean(run("digits.rank1.onnx", input=digits.x)[0].argmax(axis=1) == digits.y) < 0.6


def test_a_wrecked_regression_is_found_behind_a_large_mean():
    text = "g (float[N, 32] x) => (float[N, 32] y) { y = Gemm(x, w, b) }"
    saved("model.onnx", text, w=normal(32, 32), b=np.full(32, 1e4, np.float32))
    with pytest.raises(lrx.QualityError, match="variance"):
        lrx.rewrite("model.onnx", rank=2, calib=normal(200, 32), task="regression")


def test_copies_of_fitted_inputs_are_never_measured_on(digits):
    result = lrx.rewrite(digits.model, rank=16, calib=np.tile(digits.x[:200], (3, 1, 1, 1)), data=digits.x[:300])
    assert (result.calibration_inputs, result.held_out.inputs, result.measured.inputs) == (180, 20, 120)
    with pytest.raises(lrx.LrxError, match="only 12 distinct"):
        lrx.rewrite(digits.model, rank=8, calib=np.tile(digits.x[:12], (40, 1, 1, 1)))


def test_max_drop_refuses_data_too_small_to_show_the_drop(digits):
    with pytest.raises(lrx.LrxError, match=r"only 100 distinct.*at least 300"):
        lrx.rewrite(digits.model, max_drop=1, calib=digits.train, data=np.tile(digits.x[:100], (5, 1, 1, 1)))


def test_max_drop_never_writes_a_model_that_fails_on_the_other_half(digits, monkeypatch):
    monkeypatch.setattr(DropLimit, "_has_margin", lambda *_: True)  # a search that is always lucky
    result = lrx.rewrite(digits.model, max_drop=2, force=True, data=digits.test)
    assert result.measured.drop <= 2 and lrx.check(result.output, digits.test, against=digits.model).drop < 4
    monkeypatch.setattr(Drop, "within", lambda *_: False)
    with pytest.raises(lrx.QualityError, match="no smaller model"):
        lrx.rewrite(digits.model, "never.onnx", max_drop=2, force=True, data=digits.test)
    assert not Path("never.onnx").exists()


@pytest.mark.parametrize("options", [{"rank": 4}, {"params": 0.6, "calib": normal(200, 32)}])
def test_a_weight_that_only_paired_layers_share_is_stored_as_one_pair(options):
    w = (truncated(normal(32, 32), 4) + 1e-3 * normal(32, 32, seed=1)).astype(np.float32)
    result = lrx.rewrite(saved("model.onnx", TWICE, w=w), **options)
    rank = result.layers[0].rank
    x = normal(5, 32)
    wanted = np.maximum(x @ truncated(w, rank), 0) @ truncated(w, rank)
    np.testing.assert_allclose(run(result.output, x=x)[0], wanted, atol=1e-3)
    assert result.weights_after == 64 * rank


def test_a_default_name_is_replaced_only_by_the_same_command(digits):
    first = lrx.rewrite(digits.model, rank=4, layers=["fc1"]).output
    before = first.read_bytes()
    with pytest.raises(lrx.LrxError, match=r"digits\.rank4\.onnx: already exists"):
        lrx.rewrite(digits.model, rank=4, layers=["fc2"])
    assert lrx.rewrite(digits.model, rank=4, layers=("fc1",)).output.read_bytes() == before


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (json.dumps({"layers": {"conv2": {"rank": 4, "from": "spatial"}}}), "'from'"),
        (json.dumps({"layers": {"conv2": {"rank": 4}}, "fc1": {"rank": 4}}), "'fc1'"),
        ('{"layers": {"fc1": {"rank": 4}, "fc1": {"rank": 9}}}', "twice"),
    ],
)
def test_a_ranks_file_with_a_key_that_would_be_ignored_is_refused(digits, text, cause):
    Path("ranks.json").write_text(text)
    with pytest.raises(lrx.LrxError, match=cause):
        lrx.rewrite(digits.model, load_ranks="ranks.json")


def test_a_bundle_is_not_rewritten(digits):
    with pytest.raises(lrx.LrxError, match="is a bundle"):
        lrx.rewrite(lrx.bundle(digits.model, stats=digits.stats).output, rank=4)
