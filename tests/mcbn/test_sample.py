import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import entropy, spearmanr
from torch import nn

import lrx
from lrx.api.loading import open_model
from lrx.mcbn import sampler, summariser
from lrx.mcbn.draws import Method, choose_draws
from lrx.mcbn.engine import Engine
from lrx.mcbn.statistics import read_statistics
from lrx.runtime.context import Context
from tests.graphs import norm_weights, normal, run, saved
from tests.networks import settled, under_draw

METHODS = ["shared", "independent", "sbn", "fast"]


def statistics(digits):
    return read_statistics(digits.stats, open_model(digits.model).model, None)


@pytest.fixture(params=["folded", "stacked"])
def folded_and_stacked(request, monkeypatch):
    monkeypatch.setattr(Engine, "_folding_pays", lambda *_: request.param == "folded")


def test_shared_sampling_is_pytorch_with_the_statistics_swapped_in(digits, folded_and_stacked):
    result = lrx.sample(digits.model, digits.test, "out.npz", stats=digits.stats, passes=8, keep_samples=True)
    logits = np.array([under_draw(digits.net, np.load(digits.stats), draw, digits.x) for draw in result.draws])
    each = softmax(logits / result.temperature, axis=2)
    probs = each.mean(axis=0)
    written = np.load("out.npz")
    information = entropy(probs, axis=1) - entropy(each, axis=2).mean(axis=0)
    for name, expected in {
        "samples": each,
        "probs": probs,
        "entropy": entropy(probs, axis=1),
        "mutual_information": information,
    }.items():
        np.testing.assert_allclose(written[name], expected, atol=2e-5)
    rows = np.arange(len(digits.y))
    assert [point.passes for point in result.curve] == [1, 2, 4, 8]
    for point in result.curve:
        assert point.pll == pytest.approx(np.log(each[: point.passes].mean(axis=0)[rows, digits.y]).mean(), abs=1e-5)
    assert result.quality[1].nll == pytest.approx(lrx.check(digits.model, digits.test).nll, abs=1e-5)


def test_each_input_runs_under_its_own_draws(digits, folded_and_stacked):
    engine = Engine(open_model(digits.model).model, statistics(digits).bank, Context(batch_size=4))
    x = digits.x[:5]
    draws = np.random.default_rng(0).integers(0, 9, (5, 7))
    by_draw = np.array([under_draw(digits.net, np.load(digits.stats), draw, x) for draw in range(9)])
    np.testing.assert_allclose(
        engine.run(engine.start({"input": x}), draws), by_draw[draws, np.arange(5)[:, None]], atol=1e-4
    )


@pytest.mark.parametrize("method", METHODS)
def test_the_result_depends_on_the_seed_and_not_on_batches_or_chunks(digits, method, monkeypatch, folded_and_stacked):
    def probs(**options):
        return lrx.sample(digits.model, digits.x[:70], stats=digits.stats, passes=6, method=method, **options).arrays[
            "probs"
        ]

    whole = probs()
    monkeypatch.setattr(sampler, "_CHUNK_BYTES", 50_000)
    np.testing.assert_allclose(probs(batch_size=3), whole, atol=1e-5)
    assert np.abs(probs(seed=1) - whole).max() > 1e-3


def test_independent_gives_every_input_other_draws(digits):
    table = choose_draws(statistics(digits), Method.INDEPENDENT, 8, 0).table(0, 4000)
    assert all(len(set(row)) == 8 for row in table.tolist())
    assert len(np.unique(table, axis=0)) == 4000
    assert np.bincount(table.ravel()) == pytest.approx(np.full(64, 500), rel=0.2)


def test_sbn_draws_have_the_recorded_moments_and_no_limit(digits):
    recorded = statistics(digits)
    made = choose_draws(recorded, Method.SBN, 4000, 0).bank
    for ours, theirs in ((made.mean, recorded.bank.mean), (np.log(made.var + 1e-5), np.log(recorded.bank.var + 1e-5))):
        assert (np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) < 0.1 * theirs.std(axis=0)).all()
        np.testing.assert_allclose(ours.std(axis=0), theirs.std(axis=0), rtol=0.06)


def test_fast_is_nearer_to_the_whole_bank_than_shared_at_equal_cost(digits):
    def arrays(method, passes, seed=0):
        return lrx.sample(digits.model, digits.odd, stats=digits.stats, method=method, passes=passes, seed=seed).arrays

    whole = arrays("shared", 64)
    fast, shared = ([arrays(method, 16, seed) for seed in range(3)] for method in ("fast", "shared"))
    distances = [np.mean([entropy(whole["probs"], each["probs"], axis=1) for each in runs]) for runs in (fast, shared)]
    assert distances[0] < distances[1] / 2
    assert spearmanr(fast[0]["mutual_information"], whole["mutual_information"])[0] > 0.9
    assert fast[0]["mutual_information"].mean() == pytest.approx(whole["mutual_information"].mean(), rel=0.2)


def test_layers_ahead_of_the_first_sampled_norm_run_once(digits, folded_and_stacked):
    stats = lrx.record(digits.model, digits.train, draws=4, mcbn_layers=["bn4"]).output
    model = open_model(digits.model).model
    engine = Engine(model, read_statistics(stats, model, None).bank, Context(batch_size=8))
    state = engine.start({"input": digits.x[:3]})
    assert [values.shape for values in state.values()] == [(3, 128)]
    np.testing.assert_allclose(
        engine.run(state, np.full((3, 1), 2))[:, 0], under_draw(digits.net, np.load(stats), 2, digits.x[:3]), atol=1e-4
    )


class Frames(nn.Module):
    """Merges the batch with time, reads the batch size, and lets its input bypass the BatchNorm."""

    def __init__(self):
        super().__init__()
        self.bn = nn.BatchNorm1d(4)
        self.fc = nn.Linear(12, 3)

    def forward(self, x):
        return self.fc((self.bn(x.reshape(-1, 4)).reshape(x.shape) + x).reshape(x.shape[0], -1))


def test_a_batch_merged_with_time_is_sampled_and_bundled():
    x = normal(200, 3, 4)
    net = settled(Frames(), x)
    model = lrx.export(net, input_shape=(3, 4)).output
    stats = lrx.record(model, x, draws=4, batch_size=4).output
    expected = softmax([under_draw(net, np.load(stats), draw, x[:5]) for draw in range(4)], axis=2).mean(axis=0)
    np.testing.assert_allclose(lrx.sample(model, x[:5], stats=stats, passes=4).arrays["probs"], expected, atol=1e-5)
    np.testing.assert_allclose(
        run(lrx.bundle(model, stats=stats, passes=4).output, input=x[:5])[0], expected, atol=1e-5
    )


def test_a_batch_size_built_into_the_graph_is_sampled_but_not_bundled():
    text = "net (float[8, 3] x) => (float[8, 3] y) { [bn] h = BatchNormalization(x, g, b, m, v) y = Expand(h, s) }"
    weights = norm_weights(3)
    x = normal(21, 3)
    saved("model.onnx", text, s=np.array([8, 3]), **weights)
    stats = lrx.record(data=x, batch_size=8, draws=3, raw=True).output
    mean, var = (np.load(stats)[key][:, None] for key in ("bn.mean", "bn.var"))
    expected = softmax((x - mean) / np.sqrt(var + 1e-5) * weights["g"] + weights["b"], axis=2).mean(axis=0)
    np.testing.assert_allclose(lrx.sample(data=x, stats=stats, passes=3).arrays["probs"], expected, atol=1e-5)
    with pytest.raises(lrx.LrxError, match="batch size built into"):
        lrx.bundle(stats=stats, passes=3)


def test_rejection_takes_the_held_out_share_and_more_of_the_odd_inputs(digits):
    result = lrx.sample(
        digits.model, digits.holdout, stats=digits.stats, reject_rate=0.1, reject_by="entropy", ood=digits.odd
    )
    assert result.rejected == pytest.approx(10, abs=2) and result.ood_rejected > 40
    np.testing.assert_array_equal(result.arrays["accept"], result.arrays["entropy"] <= np.float32(result.threshold))
    assert [each.score for each in result.ood] == [
        "entropy",
        "mutual_information",
        "max softmax (unsampled)",
        "novelty",
        "combined",
    ]
    assert all(each.auroc > 0.8 for each in result.ood)


def test_a_one_shot_generator_of_tensors_is_enough(digits):
    batches = ((torch.from_numpy(digits.x[i : i + 7]), torch.from_numpy(digits.y[i : i + 7])) for i in range(0, 35, 7))
    options = {"stats": digits.stats, "passes": 4}
    assert lrx.sample(digits.model, batches, **options).nll == pytest.approx(
        lrx.sample(digits.model, digits.test, limit=35, **options).nll
    )


def test_the_listing_has_a_row_for_each_input_and_no_formula(digits):
    Path("classes.txt").write_text("\n".join(f"=SUM({digit})" for digit in range(10)))
    result = lrx.sample(
        digits.model, digits.test, stats=digits.stats, passes=2, csv="out.csv", classes="classes.txt", limit=9
    )
    rows = list(csv.DictReader(Path("out.csv").read_text().splitlines()))
    assert [row["class"] for row in rows] == [f"'=SUM({best})" for best in result.arrays["probs"].argmax(axis=1)]
    np.testing.assert_allclose([float(row["entropy"]) for row in rows], result.arrays["entropy"], rtol=1e-6)


@pytest.mark.parametrize("passes", [8, 200])
def test_fast_keeps_the_spread_of_a_bank_with_more_directions_than_are_stored(passes):
    """The model is linear in its means, and spreads their influence over 300 directions."""
    text = "net (float[N, 300] x) => (float[N, 300] y) { [bn] y = BatchNormalization(x, g, b, m, v) }"
    model = saved("model.onnx", text, **norm_weights(300))
    stats = lrx.record(model, normal(4000, 300), draws=400, task="regression").output
    assert np.load(stats)["influence_axes"].shape == (128, 400)
    fast, whole = (
        lrx.sample(model, normal(20, 300), stats=stats, **options).arrays["model_std"]
        for options in ({"method": "fast", "passes": passes}, {"passes": 400})
    )
    assert np.square(fast).mean() == pytest.approx(np.square(whole).mean(), rel=0.1)


def test_an_image_that_is_summarised_in_strips_gives_the_same(monkeypatch):
    text = "net (float[N, 3, 7, 5] x) => (float[N, 3, 7, 5] y) { y = BatchNormalization(x, g, b, m, v) }"
    model = saved("model.onnx", text, **norm_weights(3))
    x = normal(64, 3, 7, 5)
    stats = lrx.record(model, x, draws=4, batch_size=2, task="segmentation").output
    whole = lrx.sample(model, x[:9], stats=stats, passes=4).arrays
    monkeypatch.setattr(summariser, "_SUMMARY_NUMBERS", 150)
    monkeypatch.setattr(sampler, "_CHUNK_BYTES", 5000)
    for name, values in lrx.sample(model, iter(np.split(x[:9], 3)), stats=stats, passes=4).arrays.items():
        np.testing.assert_allclose(values, whole[name], atol=1e-6)
