import numpy as np
import pytest
import torch
from torch.nn import functional

from lrx.graph.layers import find_layers, find_norms
from lrx.passes.fold_norms import fold_norms
from tests.graphs import model, norm_weights, normal, run

CASES = {
    "Conv<pads = [1, 1, 1, 1]>(x, w)": ((4, 3, 3, 3), (5, 3, 6, 6), lambda x, w, _: functional.conv2d(x, w, padding=1)),
    "Conv<group = 4>(x, w, c)": ((4, 1, 3), (5, 4, 6), lambda x, w, c: functional.conv1d(x, w, c, groups=4)),
    "Gemm<transB = 1>(x, w, c)": ((4, 7), (5, 7), functional.linear),
    "Gemm(x, w)": ((7, 4), (5, 7), lambda x, w, _: x @ w),
}


@pytest.mark.parametrize("layer", CASES)
def test_a_folded_norm_computes_what_pytorch_does(layer):
    kernel_shape, input_shape, function = CASES[layer]
    free = ", ".join("?" * len(input_shape))
    text = f"g (float[{free}] x) => (float[{free}] y) {{ h = {layer} y = BatchNormalization(h, g, b, m, v) }}"
    stored = {"w": normal(*kernel_shape), "c": normal(4), **norm_weights(4)}
    source = model(text, **stored)
    folded = fold_norms(source, find_layers(source))
    x = normal(*input_shape)
    x64, w, c, g, b, m, v = (torch.from_numpy(each).double() for each in (x, *stored.values()))
    assert (len(folded.proto.graph.node), folded.outputs) == (1, source.outputs)
    np.testing.assert_allclose(run(folded, x=x)[0], functional.batch_norm(function(x64, w, c), m, v, g, b), atol=1e-5)


def test_a_norm_stays_if_its_input_has_another_reader():
    text = "g (float[N, 4] x) => (float[N, 4] y) { h = Gemm(x, w) n = BatchNormalization(h, g, b, m, v) y = Add(n, h) }"
    source = model(text, w=normal(4, 4), **norm_weights(4))
    assert len(find_norms(fold_norms(source, find_layers(source)))) == 1


def test_a_norm_followed_by_a_sum_and_a_second_layer():
    text = """g (float[N, 4] x) => (float[N, 4] y) {
        h = Gemm(x, w) n = BatchNormalization(h, g, b, m, v) s = Add(n, c)
        k = Gemm(s, u) y = BatchNormalization(k, g, b, m, v) }"""
    stored = {"w": normal(4, 4), "u": normal(4, 4, seed=1), "c": normal(4), **norm_weights(4)}
    source = model(text, **stored)
    folded = fold_norms(source, find_layers(source))
    w, u, c, g, b, m, v = (each.astype(float) for each in stored.values())

    def norm(h):
        return g * (h - m) / np.sqrt(v + 1e-5) + b

    x = normal(5, 4)
    assert not find_norms(folded)
    np.testing.assert_allclose(run(folded, x=x)[0], norm((norm(x @ w) + c) @ u), atol=1e-4)
