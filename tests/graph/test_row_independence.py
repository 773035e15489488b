import numpy as np
import pytest

from lrx.graph.row_independence import keeps_rows_apart
from tests.graphs import model, normal


@pytest.mark.parametrize(
    ("body", "proved"),
    [
        ("a = MatMul(x, w) b = Relu(a) y = Add(b, x)", True),
        ("a = ReduceMean(x, one) y = Sub(x, a)", True),
        ("a = ReduceMean(x, zero) y = Sub(x, a)", False),
        ("y = Softmax<axis = 0>(x)", False),
        ("a = Reshape(x, across) y = Reshape(a, back)", False),
        ("a = Gemm<transB = 1>(x, x) y = MatMul(a, x)", False),
        ("a = Reshape(x, tall) b = Add(a, x) y = ReduceMean<keepdims = 0>(b, one)", False),
    ],
)
def test_only_graphs_that_cannot_mix_rows_are_proved(body, proved):
    constants = {"one": [1], "zero": [0], "across": [4, -1], "back": [-1, 4], "tall": [-1, 1, 4]}
    stored = {name: np.array(values) for name, values in constants.items()}
    source = model(f"g (float[N, 4] x) => (float[N, 4] y) {{ {body} }}", w=normal(4, 4), **stored)
    assert keeps_rows_apart(source, {"x": normal(2, 4)}, {"x": normal(3, 4)}) == proved
