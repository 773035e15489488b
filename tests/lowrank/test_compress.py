import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.utils.flop_counter
from torch import nn

import lrx
from lrx.graph.extraction import Segments
from lrx.graph.files import load
from lrx.graph.layers import find_layers, find_norms
from lrx.lowrank import costs, job, refit, speed
from lrx.lowrank.allocate import allocate
from lrx.lowrank.costs import Pair
from lrx.lowrank.sensitivity import measure_sensitivity
from lrx.runtime.context import Context
from lrx.runtime.devices import CPU
from samples.resnet32 import resnet32
from tests.graphs import model, normal, run, saved
from tests.networks import settled


@pytest.fixture
def never_slower(monkeypatch):
    """The tests must not depend on a clock."""
    monkeypatch.setattr(speed.Stopwatch, "_race", lambda *_: (2.0, 1.0))


def test_a_weight_budget_is_met_and_calibration_beats_plain_svd(digits):
    fitted = lrx.rewrite(digits.model, "a.onnx", params=0.2, calib=digits.train, data=digits.test)
    plain = lrx.rewrite(digits.model, "b.onnx", params=0.2, force=True, data=digits.test)
    assert 0.17 < fitted.weights_after / fitted.weights_before <= 0.2
    assert fitted.measured.closeness.kl < plain.measured.closeness.kl / 4
    assert (fitted.calibration_inputs, fitted.held_out.inputs) == (810, 90)
    assert len(lrx.inspect("a.onnx").batchnorms) == 4


@pytest.mark.usefixtures("never_slower")
def test_a_mac_budget_is_met_by_the_count_of_the_written_file(digits):
    result = lrx.rewrite(digits.model, macs=0.4, calib=digits.train)
    with torch.utils.flop_counter.FlopCounterMode(display=False) as counter:
        digits.net(torch.from_numpy(digits.x[:1]))
    assert result.macs_before == counter.get_total_flops() // 2
    assert lrx.inspect(result.output).macs == result.macs_after <= 0.4 * result.macs_before


def test_a_pair_that_runs_slower_is_not_chosen(digits, monkeypatch):
    monkeypatch.setattr(speed.Stopwatch, "_race", lambda _, layer, __: (1.0, 2.0 if layer.name == "conv3" else 0.5))
    result = lrx.rewrite(digits.model, macs=0.75, force=True)
    assert {layer.name: layer.skipped for layer in result.layers}["conv3"] == "its pair ran slower than the layer"
    with pytest.raises(lrx.LrxError, match="the least that these layers can reach"):
        lrx.rewrite(digits.model, macs=0.3, force=True)


@pytest.mark.parametrize("accelerated", [False, True])
def test_a_budget_that_a_gpus_timings_rule_out_suggests_the_cpu(digits, monkeypatch, accelerated):
    monkeypatch.setattr(speed.Stopwatch, "_race", lambda *_: (1.0, 2.0))
    monkeypatch.setattr(type(CPU), "accelerated", accelerated)
    with pytest.raises(lrx.LrxError, match="no slower than their layers on cpu") as refusal:
        lrx.rewrite(digits.model, macs=0.5, force=True, device="cpu")
    assert ("--device cpu" in str(refusal.value)) == accelerated


def test_the_stopwatch_times_a_layer_and_its_pair(digits):
    source = load(digits.model)
    layers = find_layers(source)
    watch = speed.Stopwatch(Segments(source), costs.footprints(source, layers, {"input": digits.x[:2]}), CPU)
    assert min(watch._race(layers[1], Pair(8, costs.Form.SPATIAL))) > 0


def test_saved_ranks_replay_and_can_be_edited(digits):
    first = lrx.rewrite(digits.model, "a.onnx", params=0.3, calib=digits.train, save_ranks="ranks.json")
    lrx.rewrite(digits.model, "b.onnx", load_ranks="ranks.json", calib=digits.train)
    np.testing.assert_allclose(run("b.onnx", input=digits.x)[0], run(first.output, input=digits.x)[0], atol=1e-4)
    Path("ranks.json").write_text(json.dumps({"layers": {"conv2": {"rank": 5, "form": "spatial"}}}))
    assert [(x.name, x.weights_after) for x in lrx.rewrite(digits.model, load_ranks="ranks.json").layers] == [
        ("conv2", 5 * 3 * 96)
    ]


def test_max_drop_reports_on_the_half_that_it_did_not_search(digits):
    result = lrx.rewrite(digits.model, max_drop=1, calib=digits.train, data=digits.test, limit=400)
    assert result.measured.inputs == 200 and result.measured.drop <= 1
    assert result.weights_after < result.weights_before / 4


def test_a_budget_without_calibration_is_refused(digits):
    with pytest.raises(lrx.LrxError, match="--calib"):
        lrx.rewrite(digits.model, macs=0.5)


@pytest.mark.parametrize("memory", [2**30, 2**19])
def test_fitting_at_full_rank_leaves_a_residual_network_as_it_was(memory, monkeypatch):
    """With little memory, batches join the walk part of the way through."""
    monkeypatch.setattr(refit, "_MEMORY", memory)
    x, net = normal(40, 3, 16, 16), resnet32()
    net.layer1, net.layer2, net.layer3 = net.layer1[:1], net.layer2[:2], net.layer3[:1]
    source = lrx.export(settled(net, x), input_shape=(3, 16, 16)).output
    result = lrx.rewrite(source, ratio=1, layers=["*"], force=True, calib=x, batch_size=4)
    assert result.held_out.closeness.relative_error < 1e-3


@pytest.mark.parametrize(
    "layer", ["Gemm <alpha = 2.0, beta = 0.5>(h, w, b)", "Gemm <beta = 0.0>(h, w, b)", "MatMul(h, w)"]
)
def test_the_mean_error_moves_into_the_bias(layer):
    saved(
        "model.onnx",
        f"g (float[N, 20] x) => (float[N, 10] y) {{ h = Relu(x) y = {layer} }}",
        w=normal(20, 10),
        b=normal(10),
    )
    x = normal(3000, 20) + 5
    error = run(lrx.rewrite("model.onnx", rank=3, calib=x, force=True).output, x=x)[0] - run("model.onnx", x=x)[0]
    assert np.abs(error.mean(axis=0)).max() < 0.05 * error.std()


def test_running_statistics_still_describe_a_fitted_model(digits):
    def offsets(path):
        stats = np.load(lrx.record(path, digits.train, draws=2, batch_size=450, raw=True).output)
        norm = find_norms(load(path))[1]
        return stats["bn2.var"].mean(axis=0) / norm.parameters[3]

    small = lrx.rewrite(digits.model, rank=4, layers=["conv2"], calib=digits.train).output
    np.testing.assert_allclose(offsets(small), offsets(digits.model), rtol=0.15)


class ClassToken(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(32, 32, bias=False), nn.Linear(32, 8, bias=False)

    def forward(self, x):
        h = self.fc1(x)
        return self.fc2(h[:, 0] + 0.1 * h.mean(1))


def test_a_class_token_counts_for_what_it_decides(monkeypatch):
    x = normal(300, 40, 32)
    x[:, 0, 4:], x[:, 1:, :4] = 0, 0  # the first token lies in directions of its own
    source = lrx.export(ClassToken(), input_shape=(40, 32)).output
    options = {"rank": 8, "layers": ["fc1"], "calib": x, "force": True}
    weighed = lrx.rewrite(source, **options).held_out.closeness.relative_error
    monkeypatch.setattr(job, "first_token_shares", lambda *_: {})
    assert weighed < 0.7 * lrx.rewrite(source, **options).held_out.closeness.relative_error


def test_allocation_is_near_the_best_of_all_choices():
    decays = {"a": 0.97, "b": 0.8, "c": 0.6}
    text = "g (float[N, 24] x) => (float[N, 24] y) { [a] s = MatMul(x, a) [b] t = MatMul(s, b) [c] y = MatMul(t, c) }"
    source = model(text, **{k: np.diag(v ** np.arange(24)) for k, v in decays.items()})
    surveyed = measure_sensitivity(job.PairingJob(source, find_layers(source)), Context()).weights

    def harm(pairs):
        return sum(each.output_error["channel"][pair.rank] for each, pair in zip(surveyed, pairs, strict=True) if pair)

    pairs, saving = allocate(surveyed, lambda layers, pair: costs.weights(layers[0], pair), 576, {})
    choices = itertools.product([None, Pair(4), Pair(8)], repeat=3)
    best = min(harm(c) for c in choices if sum(576 - costs.weights(surveyed[0].layers[0], p) for p in c) >= 576)
    assert saving >= 576 and harm([pairs.get(name) for name in decays]) == pytest.approx(best)


@pytest.mark.parametrize("layers", [(), ("conv2", "fc1")])
def test_a_sweep_is_one_rewrite_and_check_for_each_rank(digits, layers):
    result = lrx.sweep(digits.model, digits.test, ranks=[20, 9, 3], layers=layers)
    assert result.dense.nll == pytest.approx(lrx.check(digits.model, digits.test).nll, abs=1e-6)
    for row in result.rows:
        rewritten = lrx.rewrite(digits.model, "a.onnx", rank=row.rank, layers=layers, force=True)
        checked = lrx.check(rewritten.output, digits.test, against=digits.model)
        assert (row.top1, row.nll, row.kl) == pytest.approx((checked.top1, checked.nll, checked.kl), abs=1e-5)
        assert row.model_weights == rewritten.weights_after


def test_a_calibrated_sweep_is_closer(digits):
    plain, fitted = (
        lrx.sweep(digits.model, digits.test, ranks=[12], layers=["fc1"], calib=c).rows[0].kl
        for c in (None, digits.train)
    )
    assert fitted < plain / 2
