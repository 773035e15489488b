"""--precision int8 for the passes, against PyTorch with each draw swapped in."""

from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import lrx
from lrx.mcbn import holdout_schedules, int8_planning
from tests.graphs import normal, run
from tests.networks import norms, settled, under_draw

X = normal(400, 3, 8, 8)


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """It has BatchNorms that fold into a convolution and a Gemm, one that folds into nothing, and negative scales."""
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 16, 3), nn.Tanh(), nn.BatchNorm2d(16)]
    layers += [nn.Flatten(), nn.Linear(256, 32), nn.BatchNorm1d(32), nn.ReLU(), nn.Linear(32, 4)]
    net = nn.Sequential(*layers)
    for norm in norms(net).values():
        nn.init.normal_(norm.weight)
        nn.init.normal_(norm.bias, std=0.3)
    folder = tmp_path_factory.mktemp("int8")
    model = lrx.export(settled(net, X), folder / "model.onnx", input_shape=X.shape[1:]).output
    held = (X, under_draw(net, {}, 0, X).argmax(axis=1))

    def record(name, gain=2.0, **constants):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("lrx.precision.speed.int8_gain", lambda *_: gain)
            patch.setattr(holdout_schedules, "_CHEAP", 0)
            for constant, value in {"_FEWEST_MACS": 0, **constants}.items():
                patch.setattr(int8_planning, constant, value)
            return lrx.record(model, X, folder / name, draws=4, batch_size=8, holdout=held)

    return SimpleNamespace(net=net, model=model, held=held, record=record, recorded=record("stats.npz"))


def test_each_int8_pass_follows_its_own_draw(case):
    stats = case.recorded.output
    result = lrx.sample(case.model, X, stats=stats, passes=4, precision="int8", keep_samples=True)
    assert result.precision == "int8" and case.recorded.int8_layers == 4
    expected = np.array([under_draw(case.net, np.load(stats), draw, X) for draw in result.draws])
    error = np.std(result.arrays["logits"] - expected)
    assert 1e-4 < error < 0.15 * expected.std(axis=0).mean()


def test_an_int8_bundle_is_sample_with_the_thresholds_of_int8(case):
    options = {"stats": case.recorded.output, "method": "fast", "passes": 4, "reject_rate": 0.1, "coverage": 0.9}
    result = lrx.sample(case.model, case.held, precision="int8", **options)
    assert result.rejected == pytest.approx(10, abs=0.6) and result.conformal.achieved == pytest.approx(90.25, abs=0.1)
    assert result.threshold != lrx.sample(case.model, X[:2], **options).threshold
    bundle = lrx.bundle(case.model, precision="int8", **options)
    onnx.checker.check_model(bundle.output, full_check=True)
    proto = onnx.load(bundle.output)
    assert {node.domain for node in proto.graph.node} == {""}
    assert sum(t.data_type == onnx.TensorProto.INT8 and len(t.dims) > 1 for t in proto.graph.initializer) == 4
    for name, found in zip(bundle.outputs, run(bundle.output, input=X), strict=True):
        assert np.mean(~np.isclose(found, result.arrays[name], atol=1e-3)) < 0.01, name
    with pytest.raises(lrx.LrxError, match=r"no threshold for .*--precision int8.*--method fast --passes 4"):
        lrx.bundle(case.model, "other.onnx", precision="int8", **options | {"method": "shared"})


@pytest.mark.parametrize(("change", "reason"), [({"gain": 1.0}, "no faster"), ({"_TOLERANCE": 0}, "too much")])
def test_the_passes_stay_in_float_where_int8_does_not_pay(case, change, reason, caplog):
    options = {"stats": case.record("float.npz", **change).output, "passes": 4}
    caplog.set_level("INFO", "lrx")
    result = lrx.sample(case.model, X[:9], precision="int8", **options)
    assert result.precision == "fp32" and reason in caplog.text
    np.testing.assert_array_equal(result.arrays["probs"], lrx.sample(case.model, X[:9], **options).arrays["probs"])
