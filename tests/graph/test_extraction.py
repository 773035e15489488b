import numpy as np
import onnx

from lrx.graph.extraction import Segments, extract
from tests.graphs import model, normal, run

SPLIT = """g (float[N, 4] x, float[N, 2] z) => (float[N, 2] y) {
    h = MatMul(x, w)
    left, right = Split<axis = 1, num_outputs = 2>(h)
    d = Sub(left, right)
    y = Add(d, z) }"""
W = normal(4, 4)
X = normal(3, 4)


def test_a_part_holds_only_what_its_outputs_need():
    part = extract(model(SPLIT, w=W), ["y"], {"d": normal(1, 2)})
    assert [node.op_type for node in part.proto.graph.node] == ["Add"]
    assert [spec.name for spec in part.inputs] == ["z", "d"]
    assert not part.initializers


def test_a_given_tensor_is_used_even_where_its_node_must_run():
    segments = Segments(model(SPLIT, w=W))
    left = normal(3, 2)
    h = X @ W
    np.testing.assert_allclose(run(segments.part(["d"], {"left": left}), x=X, left=left)[0], left - h[:, 2:], atol=1e-5)
    # That part left the graph as it was for the next one.
    np.testing.assert_allclose(run(segments.part(["d"], {}), x=X)[0], h[:, :2] - h[:, 2:], atol=1e-5)


def test_a_part_keeps_the_metadata_and_the_order_of_the_nodes():
    source = model(SPLIT, w=W).with_metadata({"key": "value"})
    whole = extract(source, ["y"])
    onnx.checker.check_model(whole.proto)
    assert whole.proto == source.proto


def test_a_frontier_holds_what_later_nodes_still_read():
    frontiers = Segments(model(SPLIT, w=W)).frontiers([["h"], ["left"], ["y"]])
    assert frontiers == [["z", "h"], ["z", "left", "right"], ["y"]]
