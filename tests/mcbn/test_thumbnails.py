import numpy as np

import lrx
from lrx.mcbn import sampler
from tests.graphs import norm_weights, normal, saved

NETWORK = """net (float[N, 3, 6, 5] x) => (float[N, 3] y) {
    h = BatchNormalization(x, g, b, m, v) p = GlobalMaxPool(h) y = Flatten(p) }"""


def test_the_pictures_are_those_of_the_most_and_least_certain_inputs_across_chunks(monkeypatch):
    model = saved("model.onnx", NETWORK, **norm_weights(3))
    x = normal(64, 3, 6, 5)
    stats = lrx.record(model, x, draws=4, batch_size=4).output
    monkeypatch.setattr(sampler, "_CHUNK_ROWS", 10)
    result = lrx.sample(model, x, stats=stats, passes=4, pictures=True, batch_size=3)
    order = np.argsort(result.arrays["entropy"]).tolist()
    assert [example.index for example in result.examples] == order[:8] + order[-8:]
    for example in result.examples:
        np.testing.assert_array_equal(example.picture, x[example.index].transpose(1, 2, 0).astype(np.float16))
