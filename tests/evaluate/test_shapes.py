import numpy as np
import pytest

from lrx.evaluate.shapes import measure_dtypes, measure_shapes
from lrx.graph.shape_inference import inferred
from tests.graphs import model, normal, run

POOL = "MaxPool<kernel_shape = [2, 2], strides = [2, 2], pads = [1, 1, 1, 1], ceil_mode = 1>"
BODIES = {
    "convolution": ("t = Conv<strides = [2, 2]>(x, w)", True),
    "computed shape": ("s = Shape(x) t = Expand(x, s)", True),
    "rounded-up pooling": (f"t = {POOL}(x)", False),
    "sized by the data": ("t = NonZero(x)", False),
}


@pytest.mark.parametrize(("body", "static"), BODIES.values(), ids=BODIES)
def test_shapes_and_types_are_those_of_a_run(body, static):
    source = model(f"g (float[N, 1, 5, 5] x) => (y) {{ {body} y = Identity(t) }}", w=normal(3, 1, 2, 2))
    feeds = [{"x": normal(rows, 1, 5, 5)} for rows in (2, 3)]
    outputs = [run(source, **each)[0] for each in feeds]
    assert measure_shapes(source, ["t", "y"], *feeds) == [{"t": y.shape, "y": y.shape} for y in outputs]
    assert measure_dtypes(source, ["t"]) == {"t": np.dtype(outputs[0].dtype)}
    assert ("t" in inferred(source, feeds[0])) == static
