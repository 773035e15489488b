import numpy as np
import pytest
import torch
from torch import nn

import lrx
from tests.graphs import norm_weights, normal, saved
from tests.networks import batch_statistics, norms, settled

ONE_NORM = "net (float[{0}, 3] x) => (float[{0}, 3] y) {{ [bn] y = BatchNormalization(x, g, b, m, v) }}"


@pytest.mark.parametrize("axes", [0, 1, 2, 3])
def test_a_raw_draw_is_what_pytorch_normalises_that_batch_with(axes):
    conv = [lambda a, b, _: nn.Linear(a, b), nn.Conv1d, nn.Conv2d, nn.Conv3d][axes]
    norm = [nn.BatchNorm1d, nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d][axes]
    x = normal(8, 3, *[5] * axes) + 3
    net = settled(nn.Sequential(conv(3, 4, 2), norm(4), nn.ReLU(), conv(4, 5, 2), norm(5)), 2 * x)
    stats = np.load(
        lrx.record(lrx.export(net, input_shape=x.shape[1:]).output, x, batch_size=8, draws=1, raw=True).output
    )
    expected = batch_statistics(net, x)
    assert list(stats["names"]) == list(expected)
    for key, values in expected.items():
        np.testing.assert_allclose(stats[key], [values], rtol=1e-4, atol=1e-5)


def test_centred_draws_average_to_the_running_statistics(digits):
    stats = np.load(digits.stats, allow_pickle=False)
    for name, norm in norms(digits.net).items():
        np.testing.assert_allclose(stats[f"{name}.mean"].mean(axis=0), norm.running_mean, atol=1e-4)
        np.testing.assert_allclose(stats[f"{name}.var"].mean(axis=0), norm.running_var, rtol=1e-4)


@pytest.mark.parametrize("as_loader", [False, True])
def test_class_sorted_data_gives_mixed_batches(as_loader):
    saved("model.onnx", ONE_NORM.format("N"), **norm_weights(3))
    x = np.repeat(np.float32([-1, 1]), 512)[:, None] * np.ones(3, np.float32)
    data = torch.utils.data.DataLoader(torch.from_numpy(x), batch_size=32) if as_loader else x
    means = np.load(lrx.record(data=data, draws=24, raw=True).output)["bn.mean"]
    assert np.abs(means).max() < 0.7 and means.std() == pytest.approx(32**-0.5, rel=0.4)


def test_the_seed_decides_the_draws(digits):
    first, again, other = (
        np.load(lrx.record(digits.model, digits.train, f"{i}.npz", draws=4, seed=s).output)["bn2.var"]
        for i, s in enumerate([1, 1, 2])
    )
    assert np.array_equal(first, again) and not np.allclose(first, other)


def test_a_declared_batch_size_is_freed():
    saved("model.onnx", ONE_NORM.format(1), **norm_weights(3))
    x = normal(32, 3)
    np.testing.assert_allclose(
        np.load(lrx.record(data=x, draws=1, raw=True).output)["bn.var"][0], x.var(axis=0), rtol=1e-5
    )


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (normal(200, 3) * 60 + 120, {}, "far from what the model was trained on"),
        (normal(32, 3), {}, "draws are alike"),
        (normal(200, 3), {"batch_size": 1}, "one value for each channel"),
        (normal(5, 3), {}, "fewer than one batch"),
    ],
)
def test_statistics_that_would_mislead_are_refused(data, options, message, tmp_path):
    saved("model.onnx", ONE_NORM.format("N"), **norm_weights(3))
    with pytest.raises(lrx.LrxError, match=message):
        lrx.record(data=data, **options)
    assert [file.name for file in tmp_path.iterdir()] == ["model.onnx"]


def test_statistics_fit_the_mcbn_model_but_not_a_compressed_one(digits):
    exposed = lrx.sample(lrx.rewrite(digits.model, mcbn=True).output, digits.x[:2], stats=digits.stats)
    plain = lrx.sample(digits.model, digits.x[:2], stats=digits.stats)
    np.testing.assert_allclose(exposed.arrays["probs"], plain.arrays["probs"], atol=1e-6)
    with pytest.raises(lrx.LrxError, match="another model"):
        lrx.sample(lrx.rewrite(digits.model, rank=8).output, digits.x, stats=digits.stats)
    with pytest.raises(lrx.LrxError, match="other BatchNorm layers"):
        lrx.sample(lrx.rewrite(digits.model, "one.onnx", mcbn_layers=["bn1"]).output, digits.x, stats=digits.stats)


@pytest.mark.parametrize(("inputs", "batch_size", "needed"), [(34, 32, 64), (20, 4, 32)])
def test_too_few_inputs_for_the_batch_size_are_refused(inputs, batch_size, needed):
    saved("model.onnx", ONE_NORM.format("N"), **norm_weights(3))
    with pytest.raises(lrx.LrxError, match=f"{inputs} inputs are too few.*at least {needed}"):
        lrx.record(data=normal(inputs, 3), batch_size=batch_size)


@pytest.mark.parametrize("streamed", [False, True])
def test_draws_from_two_batches_of_inputs_vary_as_those_from_a_large_set(streamed):
    saved("model.onnx", ONE_NORM.format("N"), **norm_weights(3))
    x = normal(64, 3)
    stats = np.load(lrx.record(data=iter(np.split(x, 4)) if streamed else x, draws=1000).output)
    np.testing.assert_allclose(stats["bn.mean"].std(axis=0), x.std(axis=0, ddof=1) / np.sqrt(32), rtol=0.1)


@pytest.mark.parametrize("y", [normal(100, 3), (normal(100, 3) > 0).astype(int)], ids=["values", "several labels"])
@pytest.mark.parametrize("streamed", [False, True])
def test_labels_of_another_task_ask_for_it_and_the_answer_is_kept(y, streamed):
    saved("model.onnx", ONE_NORM.format("N"), **norm_weights(3))
    x = normal(100, 3)
    with pytest.raises(lrx.LrxError, match="give --task"):
        lrx.record(data=iter([(x, y)]) if streamed else (x, y))
    stats = lrx.record(data=(x, y), task="multilabel").output
    assert lrx.sample("model.onnx", x, stats=stats).task == lrx.bundle(stats=stats).task == "multilabel"


def test_other_faults_in_the_labels_do_not_matter():
    saved("model.onnx", ONE_NORM.format("N"), **norm_weights(3))
    x = normal(100, 3)
    plain = np.load(lrx.record(data=x, output="plain.npz").output)
    labelled = np.load(lrx.record(data=(x, np.full(100, 99))).output)
    np.testing.assert_array_equal(labelled["bn.mean"], plain["bn.mean"])


def test_a_default_name_keeps_what_other_options_made():
    saved("model.onnx", ONE_NORM.format("N"), **norm_weights(3))
    np.save("x.npy", normal(100, 3))
    for _ in range(2):
        stats = lrx.record("model.onnx", "x.npy").output
        lrx.bundle("model.onnx", stats=stats)
    with pytest.raises(lrx.LrxError, match="already exists"):
        lrx.record("model.onnx", "x.npy", draws=64)
    with pytest.raises(lrx.LrxError, match="already exists"):
        lrx.bundle("model.onnx", stats=stats, passes=4)
