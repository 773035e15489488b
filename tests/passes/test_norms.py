import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lrx
from lrx.graph.files import load
from lrx.passes.fingerprint import fingerprint
from lrx.passes.norm_inputs import expose_statistics, restore_statistics, select_norms
from lrx.passes.unrolling import DrawTemplate
from tests.graphs import model, norm_weights, normal, run, saved


@st.composite
def chains(draw):
    """Up to four BatchNorms, some of them on the same stored statistics."""
    channels = draw(st.integers(1, 5))
    rank = draw(st.integers(2, 5))
    tags = draw(st.lists(st.sampled_from(["", "_", "__"]), min_size=1, max_size=4))
    kind, dtype = draw(st.sampled_from([("float", np.float32), ("float16", np.float16)]))
    epsilon = draw(st.sampled_from([1e-5, 0.1]))
    steps = (
        f"n{i} = BatchNormalization <epsilon = {epsilon:f}>(t{i}, g{t}, b{t}, m{t}, v{t}) t{i + 1} = Tanh(n{i})"
        for i, t in enumerate(tags)
    )
    free = ", ".join("?" * rank)
    text = f"net ({kind}[{free}] t0) => ({kind}[{free}] t{len(tags)}) {{ {' '.join(steps)} }}"
    weights = {name: value for tag in tags for name, value in norm_weights(channels, tag, dtype).items()}
    source = model(text, opset=draw(st.sampled_from([11, 14, 15, 21])), **weights)
    return (
        source,
        normal(3, channels, *[2] * (rank - 2), dtype=dtype),
        [(weights[f"m{t}"], weights[f"v{t}"]) for t in tags],
    )


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(chains())
def test_an_mcbn_model_fed_its_running_statistics_equals_the_original(case):
    source, x, running = case
    norms = select_norms(source)
    exposed = expose_statistics(source, norms)
    (expected,) = run(source, t0=x)
    feeds = {
        k: v.astype(np.float32)
        for norm, both in zip(norms, running, strict=True)
        for k, v in zip(norm.keys, both, strict=True)
    }
    np.testing.assert_allclose(run(exposed, t0=x, **feeds)[0], expected, atol=5e-3 if x.dtype == np.float16 else 1e-6)
    plain, found = restore_statistics(exposed)
    np.testing.assert_array_equal(run(plain, t0=x)[0], expected)
    assert [norm.keys for norm in found] == [norm.keys for norm in norms]
    assert fingerprint(plain) == fingerprint(source)


def test_the_statistics_are_required_inputs(digits):
    with pytest.raises(ValueError, match=r"bn1\.mean"):
        run(lrx.rewrite(digits.model, mcbn=True).output, input=digits.x)


def test_globs_choose_the_layers_and_check_needs_nothing_else(digits):
    result = lrx.rewrite(digits.model, mcbn_layers=["bn[34]"])
    assert [spec.name for spec in load(result.output).inputs] == ["input", "bn3.mean", "bn3.var", "bn4.mean", "bn4.var"]
    assert lrx.check(result.output, digits.test, against=digits.model).max_error == 0


def test_both_passes_work_together_in_either_order(digits):
    together = lrx.rewrite(digits.model, rank=16, mcbn=True).output
    norms_first = lrx.rewrite(lrx.rewrite(digits.model, mcbn=True).output, "a.onnx", rank=16).output
    pairs_first = lrx.rewrite(lrx.rewrite(digits.model, rank=16).output, "b.onnx", mcbn=True).output
    stats = np.load(digits.stats)
    feeds = {name: stats[name][3] for name in stats["names"]}
    for path in (norms_first, pairs_first):
        onnx.checker.check_model(path, full_check=True)
        np.testing.assert_array_equal(run(path, input=digits.x, **feeds)[0], run(together, input=digits.x, **feeds)[0])


def test_a_tensor_that_has_a_key_for_its_name_does_no_harm():
    weights = norm_weights(3)
    weights["bn.mean"] = weights.pop("m")
    saved(
        "model.onnx",
        'net (float[N, 3] x) => (float[N, 3] y) { [bn] y = BatchNormalization(x, g, b, "bn.mean", v) }',
        **weights,
    )
    exposed = lrx.rewrite(mcbn=True).output
    stats = lrx.record("model.onnx", normal(64, 3), draws=4, raw=True).output
    assert [spec.name for spec in load(exposed).inputs[1:]] == list(np.load(stats)["names"])
    assert lrx.sample(exposed, normal(2, 3), stats=stats, passes=4).inputs == 2


@pytest.mark.parametrize("channels", [3, 2000], ids=["in the graph", "beside the graph"])
def test_each_draw_gets_a_model_of_its_own(channels):
    weights = norm_weights(channels)
    text = "net (float[N, C] x) => (float[N, C] y) { [bn] y = BatchNormalization(x, g, b, m, v) }"
    source = model(text, **weights)
    draws = [{"bn.mean": normal(channels, seed=seed), "bn.var": weights["v"] + seed} for seed in range(3)]
    feeds = {key: np.stack([draw[key] for draw in draws]) for key in draws[0]}
    made = dict(DrawTemplate(expose_statistics(source, select_norms(source)), feeds).models(range(3))).values()
    x = normal(2, channels)
    for each, draw in zip(made, draws, strict=True):
        expected = weights["g"] * (x - draw["bn.mean"]) / np.sqrt(draw["bn.var"] + 1e-5) + weights["b"]
        np.testing.assert_allclose(run(each, x=x)[0], expected, atol=1e-5)
