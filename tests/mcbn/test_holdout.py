"""Thresholds and temperatures must be those of the draws that run."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import minimize_scalar
from scipy.special import softmax

import lrx
from lrx.mcbn import holdout_fitting, holdout_schedules
from lrx.mcbn.rejection import threshold
from tests.graphs import normal, run, saved

HELD = 1000
FRESH = 2000
RATE = 0.1
OUTPUTS = {"classification": 4, "binary": 1, "multilabel": 3, "segmentation": 3, "regression": 2}
NETWORK = """net (float[N, 3, {0}] x) => (float[N, {1}] y) {{
    a = Conv(x, first) [bn] b = BatchNormalization(a, one, zero, zero, one) c = Relu(b) d = Conv(c, last) y = {2}(d)
}}"""


def problem(task, folder):
    """A small network, and data whose labels it predicts with three times too much confidence."""
    count = OUTPUTS[task]
    pixels = task == "segmentation"
    text = NETWORK.format(*(("2, 2", f"{count}, 2, 2", "Identity") if pixels else ("1, 1", count, "Flatten")))
    first = normal(8, 3, 1, 1)
    first /= np.linalg.norm(first, axis=1, keepdims=True)
    weights = {"first": first, "last": 2 * normal(count, 8, 1, 1), "one": np.ones(8, "f"), "zero": np.zeros(8, "f")}
    model = saved(folder / "model.onnx", text, **weights)
    x = normal(HELD + FRESH, 3, *[1 + pixels] * 2)
    (z,) = run(model, x=x)
    rng = np.random.default_rng(0)
    if task == "regression":
        y = z + rng.normal(size=z.shape)
    elif task in ("binary", "multilabel"):
        y = (z / 3 + rng.logistic(size=z.shape) > 0).astype(int)
    else:
        y = (z / 3 + rng.gumbel(size=z.shape)).argmax(axis=1)
    held = (x[:HELD], y[:HELD])
    options = {"task": task, "batch_size": 8, "draws": 48, "holdout": held}
    stats = lrx.record(model, x, folder / "stats.npz", **options).output
    return SimpleNamespace(model=model, stats=stats, held=held, x=x[HELD:], y=y[HELD:], options=options)


@pytest.fixture(scope="module")
def problems(tmp_path_factory):
    return {task: problem(task, tmp_path_factory.mktemp(task)) for task in OUTPUTS}


@pytest.mark.parametrize("method", ["shared", "independent", "sbn", "fast"])
@pytest.mark.parametrize("task", OUTPUTS)
def test_the_rejected_share_of_fresh_inputs_is_within_binomial_error(problems, task, method):
    case = problems[task]
    rng = np.random.default_rng([len(task), len(method)])
    error = np.sqrt(RATE * (1 - RATE) * (1 / HELD + 1 / FRESH))
    scores = ["model_std"] if task == "regression" else ["entropy", "mutual_information"]
    scores += ["combined", "novelty"]
    trials = [{"passes": 16}]
    for _ in range(2):
        trials.append({"passes": int(rng.integers(2, 12)), "seed": int(rng.integers(1, 1000))})
    for number, options in enumerate(trials):
        options |= {"method": method, "reject_rate": RATE, "reject_by": scores[number % len(scores)]}
        options |= {"holdout": case.held} if number and (method in ("sbn", "fast") or task == "segmentation") else {}
        fresh = lrx.sample(case.model, case.x, stats=case.stats, **options)
        assert fresh.task == task
        assert fresh.rejected / 100 == pytest.approx(RATE, abs=3.5 * error), options
    if method != "independent":  # the held-out inputs themselves meet the rate exactly, in a bundle too
        accept = run(lrx.bundle(case.model, "bundle.onnx", stats=case.stats, **options).output, x=case.held[0])[-2]
        assert np.sum(~accept) == pytest.approx(RATE * HELD, abs=2)


@pytest.mark.parametrize("method", ["shared", "fast", "plain"])
@pytest.mark.parametrize("task", OUTPUTS)
def test_sets_and_intervals_cover_fresh_inputs_and_are_the_same_in_a_bundle(problems, task, method):
    case = problems[task]
    options = {"stats": case.stats, "method": method, "passes": 16, "coverage": 0.9, "reject_rate": RATE}
    result = lrx.sample(case.model, (case.x, case.y), csv="each.csv", **options)
    bundle = lrx.bundle(case.model, **options)
    found = dict(zip(bundle.outputs, run(bundle.output, x=case.x), strict=True))
    assert list(found) == list(result.arrays)
    assert ("mutual_information" in found or "model_std" in found) == (method != "plain")
    for name, values in found.items():
        assert np.mean(~np.isclose(values, result.arrays[name], atol=2e-3)) < 0.002, name
    if task == "regression":
        covered = (found["low"] <= case.y) & (case.y <= found["high"])
    elif task == "multilabel":
        covered = (found["prediction_set"] >= case.y).all(axis=1)
    else:
        covered = np.take_along_axis(found["prediction_set"], case.y if task == "binary" else case.y[:, None], axis=1)
    error = np.sqrt(0.09 * (1 / HELD + 1 / FRESH))
    assert covered.mean() == pytest.approx(0.9, abs=3.5 * error)
    assert result.conformal.achieved == pytest.approx(100 * covered.mean(), abs=0.1)
    assert result.rejected / 100 == pytest.approx(RATE, abs=3.5 * error)


@pytest.mark.parametrize(("task", "names"), [("classification", ["prediction_set"]), ("regression", ["low", "high"])])
def test_nothing_that_is_fitted_on_the_held_out_labels_enters_a_set_or_an_interval(problems, task, names):
    """That is the condition of the finite-sample guarantee."""
    case = problems[task]
    arrays = dict(np.load(case.stats))
    fitted = arrays.keys() & {"calibration_temperature", "calibration_noise", "calibration_spread"}
    np.savez("changed.npz", **arrays | {key: arrays[key] / 2 for key in fitted})
    first, second = (lrx.sample(case.model, case.x, stats=x, coverage=0.9).arrays for x in (case.stats, "changed.npz"))
    changed = {name for name in first if not np.array_equal(first[name], second[name])}
    assert changed and changed.isdisjoint(names)


def test_coverage_needs_enough_labels_for_the_very_draws(problems):
    case = problems["classification"]
    for options, message in [
        ({"coverage": 0.9995}, "1000 labelled held-out inputs are too few.*at least 1999"),
        ({"coverage": 90}, "between 0 and 1"),
        ({"coverage": 0.9, "method": "fast", "passes": 7}, "--coverage: .*no threshold"),
        ({"coverage": 0.9, "method": "fast", "passes": 7, "holdout": case.x}, "with labels"),
    ]:
        with pytest.raises(lrx.LrxError, match=message):
            lrx.bundle(case.model, stats=case.stats, **options)


@pytest.mark.parametrize("task", ["classification", "multilabel", "segmentation", "regression"])
def test_the_gain_of_sampling_and_the_risk_agree_with_the_scores(problems, task):
    case = problems[task]
    result = lrx.sample(case.model, (case.x, case.y), stats=case.stats, passes=4)
    gain = result.sampling_gain
    assert gain.low < gain.nll == pytest.approx(result.quality[-1].nll - result.nll, abs=1e-6)
    whole = result.rmse**2 if task == "regression" else 1 - result.top1 / 100
    assert [curve.risk[-1] for curve in result.risk] == pytest.approx([whole] * len(result.risk))
    assert task == "regression" or result.risk[0].risk[4] < whole


def test_a_threshold_is_the_order_statistic_that_a_new_score_exceeds_at_the_rate():
    assert threshold(np.arange(1.0, 200), 0.1, "entropy") == 180  # of the 200 gaps, 20 lie above it
    assert threshold(np.arange(1.0, 201), 0.1, "entropy") == 181
    with pytest.raises(lrx.LrxError, match=r"199 held-out inputs are too few.*at least 200"):
        threshold(np.arange(199.0), 0.05, "entropy")


def test_tied_scores_stay_on_one_side_or_are_refused():
    scores = np.repeat(np.arange(1.0, 126), 8)
    assert threshold(scores, 0.103, "entropy") == 112.5
    with pytest.raises(lrx.LrxError, match="have the same entropy"):
        threshold(np.repeat([1.0, 2.0], 500), 0.1, "entropy")


def test_one_pass_has_no_spread_to_reject_by(problems):
    case = problems["regression"]
    with pytest.raises(lrx.LrxError, match="same model_std"):
        lrx.sample(case.model, case.x, stats=case.stats, passes=1, reject_rate=RATE, reject_by="model_std")


def test_draws_without_a_threshold_are_refused_but_still_get_a_temperature(problems):
    case = problems["classification"]
    options = {"stats": case.stats, "method": "fast", "passes": 7, "seed": 5}
    with pytest.raises(lrx.LrxError, match=r"no threshold for --method fast --passes 7 --seed 5.*--holdout"):
        lrx.bundle(case.model, "bundle.onnx", reject_rate=RATE, **options)
    exact = lrx.bundle(case.model, "bundle.onnx", holdout=case.held, **options).temperature
    assert lrx.bundle(case.model, "bundle.onnx", **options).temperature == pytest.approx(exact, rel=0.1)


@pytest.mark.parametrize(("passes", "seed"), [(32, 0), (3, 7)])
def test_the_temperature_minimises_the_held_out_nll_of_the_passes_that_run(problems, passes, seed):
    case = problems["classification"]
    options = {"stats": case.stats, "passes": passes, "seed": seed}
    result = lrx.sample(case.model, case.held, keep_samples=True, **options)
    logits = result.arrays["logits"].astype(np.float64)

    def probs(temperature):
        return softmax(logits / temperature, axis=2).mean(axis=0)

    best = minimize_scalar(lambda t: -np.log(probs(t)[np.arange(HELD), case.held[1]]).mean(), bounds=(0.1, 10)).x
    assert result.temperature == pytest.approx(best, rel=0.02) and best > 2
    np.testing.assert_allclose(result.arrays["probs"], probs(result.temperature), atol=1e-5)
    bundled = run(lrx.bundle(case.model, "bundle.onnx", **options).output, x=case.held[0])[0]
    np.testing.assert_allclose(bundled, probs(result.temperature), atol=1e-5)


def test_a_costly_model_is_calibrated_for_the_usual_commands_without_holding_its_outputs(problems, monkeypatch):
    case = problems["classification"]
    monkeypatch.setattr(holdout_schedules, "_CHEAP", 0)
    monkeypatch.setattr(holdout_fitting, "_MOST_HELD", 0)
    stats = lrx.record(case.model, case.x, "stats.npz", **case.options).output
    assert "holdout_outputs" not in np.load(stats)
    for options in ({}, {"passes": 4}, {"method": "fast", "passes": 16}):
        result = lrx.sample(case.model, case.held[0], stats=stats, reject_rate=RATE, **options)
        assert result.rejected == pytest.approx(100 * RATE, abs=0.3)
        on_all = lrx.sample(case.model, case.x[:1], stats=case.stats, **options).temperature
        assert result.temperature == pytest.approx(on_all, rel=0.2)
    with pytest.raises(lrx.LrxError, match="--holdout"):
        lrx.sample(case.model, case.x, stats=stats, reject_rate=RATE, seed=1)


@pytest.mark.parametrize(("task", "fitted"), [("classification", "temperature"), ("regression", "noise")])
def test_too_few_labels_are_refused(problems, task, fitted):
    case = problems[task]
    with pytest.raises(lrx.LrxError, match=f"12 labels are too few to fit the {fitted}, which needs at least 30"):
        lrx.record(case.model, case.x, **case.options | {"holdout": (case.x[:12], case.y[:12])})


def test_limit_does_not_cut_the_held_out_data_of_sample(problems):
    case = problems["binary"]
    options = {"stats": case.stats, "reject_rate": RATE}
    limited = lrx.sample(case.model, case.x, holdout=case.held, limit=5, **options)
    assert limited.inputs == 5
    assert limited.threshold == pytest.approx(lrx.sample(case.model, case.x[:5], **options).threshold, rel=1e-4)


@pytest.mark.parametrize(("task", "result"), [("classification", "probs"), ("regression", "std")])
def test_held_out_data_without_labels_keeps_what_record_fitted(problems, task, result):
    case = problems[task]
    expected = lrx.sample(case.model, case.x, stats=case.stats).arrays[result]
    found = lrx.sample(case.model, case.x, stats=case.stats, holdout=case.x, reject_rate=RATE)
    np.testing.assert_array_equal(found.arrays[result], expected)
    assert found.rejected == pytest.approx(100 * RATE, abs=0.2)


def test_no_file_holds_an_input_or_a_path(problems, tmp_path):
    case = problems["classification"]
    np.savez("private.npz", x=case.held[0], y=case.held[1])
    data = tmp_path / "private.npz"
    stats = lrx.record(case.model, data, holdout=data).output
    for file in (stats, lrx.bundle(case.model, stats=stats, holdout=data, reject_rate=RATE).output):
        contents = file.read_bytes()
        for secret in ("private", tmp_path.name):
            assert secret.encode() not in contents and secret.encode("utf-32-le") not in contents
        assert not any(row.tobytes() in contents for row in case.held[0][:20])
