import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper

import lrx
from lrx.graph.editor import GraphEditor
from lrx.graph.layers import find_layers
from lrx.graph.model import Model
from tests.graphs import model, norm_weights, normal, proto, run, saved, to_proto

BRANCHING = """g (float[N, 8] x, bool c) => (float[N, 8] y) {
    [fc] h = MatMul(x, w)
    y = If(c) <then_branch = a () => (float[N, 8] t) { [inner] t = MatMul(h, u) },
               else_branch = b () => (float[N, 8] e) { e = Add(h, x) }>
}"""


def annotated():
    source = proto(
        "g (float[N, 40] x, float[40] o) => (float[N, 40] y) <float[N, 40] h> "
        "{ [fc] h = MatMul(x, w) [sum] y = Add(h, o) [idle] unread = Relu(x) }",
        w=normal(40, 40),
        o=normal(40),
        spare=normal(3),
        eight=normal(5000).astype(ml_dtypes.float8_e4m3fn),
        four=(np.arange(9001) % 7).astype(ml_dtypes.int4),
        ir=10,
        opset=21,
    )
    source.doc_string = "doc"
    source.domain = "org.example"
    source.model_version = 7
    source.graph.doc_string = "graph"
    graph = source.graph
    for item in (source, graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        item.metadata_props.add(key="key", value="value")
    return source


def test_a_round_trip_changes_no_byte():
    assert (
        to_proto(GraphEditor(Model.from_proto(annotated())).finish()).SerializeToString()
        == annotated().SerializeToString()
    )


def test_a_rewrite_leaves_all_else_as_it_was():
    before = annotated()
    onnx.save(before, "model.onnx")
    after = onnx.load(lrx.rewrite(rank=4).output)
    assert [node for node in after.graph.node if not node.name.startswith("fc.")] == list(before.graph.node[1:])
    assert [t for t in after.graph.initializer if not t.name.startswith("fc.")] == list(before.graph.initializer[1:])
    for each in (before, after):
        each.graph.ClearField("node")
        each.graph.ClearField("initializer")
    assert after.metadata_props.pop().key == "lrx.origin"
    assert after == before


def test_new_names_never_collide():
    source = proto(
        "g (float[N, 8] x) => (float[N, 8] y) { [fc] h = MatMul(x, w) y = Add(h, b) }", w=normal(8, 8), b=normal(8)
    )
    source.graph.initializer[1].name = source.graph.node[1].input[1] = "fc.first.weight"
    onnx.save(source, "model.onnx")
    x = normal(2, 8)
    np.testing.assert_allclose(run(lrx.rewrite(rank=8, force=True).output, x=x)[0], run(source, x=x)[0], atol=1e-5)


def test_a_body_keeps_its_outer_weights_and_its_layers_are_reported():
    source = saved("model.onnx", BRANCHING, w=normal(8, 8), u=normal(8, 8, seed=1))
    result = lrx.rewrite(rank=8, force=True)
    assert {x.name: x.skipped for x in result.layers} == {"fc": None, "inner": "it is inside an If, Loop or Scan body"}
    assert onnx.load(result.output).graph.node[-1] == onnx.load(source).graph.node[-1]
    for condition in (True, False):
        feeds = {"x": normal(2, 8), "c": np.array(condition)}
        np.testing.assert_allclose(run(result.output, **feeds)[0], run(source, **feeds)[0], atol=1e-4)


def test_layers_inside_overloaded_functions_are_reached():
    source = proto(
        "g (float[N, 8] x) => (float[N, 8] y) { h = local.f(x, w) y = local.f(h, u) }",
        imports=', "local": 1',
        ir=10,
        w=normal(8, 8),
        u=normal(8, 8, seed=1),
    )
    for node, last in zip(source.graph.node, ("Relu", "Tanh"), strict=True):
        body = [helper.make_node("MatMul", ["a", "b"], ["c"]), helper.make_node(last, ["c"], ["d"])]
        source.functions.append(
            helper.make_function("local", "f", ["a", "b"], ["d"], body, source.opset_import[:1], overload=last)
        )
        node.overload = last
    onnx.save(source, "model.onnx")
    result = lrx.rewrite(rank=8, force=True)
    x = normal(2, 8)
    assert [layer.rank for layer in result.layers] == [8, 8]
    np.testing.assert_allclose(
        run(result.output, x=x)[0], np.tanh(np.maximum(x @ normal(8, 8), 0) @ normal(8, 8, seed=1)), atol=1e-4
    )


def test_a_very_deep_graph_needs_no_recursion():
    chain = " ".join(f"t{i + 1} = Relu(t{i})" for i in range(5000))
    assert (
        len(GraphEditor(model(f"g (float[1] t0) => (float[1] t5000) {{ {chain} }}")).finish().proto.graph.node) == 5000
    )


def test_a_cycle_is_refused():
    with pytest.raises(lrx.LrxError, match="cycle"):
        GraphEditor(model("g (float[1] x) => (float[1] y) { a = Add(x, y) y = Relu(a) }"))


@pytest.mark.parametrize(
    ("node_name", "weight", "scopes", "expected"),
    [
        ("node_linear", "head.fc.weight", None, "head.fc"),
        ("node_MatMul_3", "val_9", "['', 'blocks.0', 'blocks.0.qkv', 'linear_2']", "blocks.0.qkv"),
        ("/layer1/layer1.0/fc/MatMul", "onnx::MatMul_7", None, "layer1.0.fc"),
        ("", "w", None, "y"),
    ],
)
def test_layers_get_their_pytorch_names(node_name, weight, scopes, expected):
    source = proto("g (float[N, 8] x) => (float[N, 8] y) { y = MatMul(x, w) }", w=normal(8, 8))
    (node,) = source.graph.node
    node.name = node_name
    node.input[1] = weight
    source.graph.initializer[0].name = weight
    if scopes:
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    assert [layer.name for layer in find_layers(Model.from_proto(source))] == [expected]


@pytest.mark.parametrize("ir", [3, 9])
def test_a_stored_input_need_not_be_fed_and_cannot_be_overridden(ir):
    source = model("g (float[N, 4] x, float[4] b) => (float[N, 4] y) { y = Add(x, b) }", ir=ir, opset=11)
    editor = GraphEditor(source)
    x = normal(2, 4)
    for seed in range(2):
        editor.store({"b": normal(4, seed=seed)})
        result = editor.finish()
        onnx.checker.check_model(result.proto)
        np.testing.assert_array_equal(run(result, x=x)[0], x + normal(4, seed=seed))
        assert [value.name for value in result.proto.graph.input] == (["x", "b"] if ir == 3 else ["x"])


def test_editing_declarations_leaves_the_source_alone():
    source = model("g (float[1, 4] x, float[4] b) => (float[1, 4] y) { y = Add(x, b) }", b=normal(4))
    before = source.proto.SerializeToString()
    editor = GraphEditor(source)
    editor.make_axis_dynamic("x", 0, "batch")
    editor.remove_optional_input("b")
    (declared,) = editor.finish().proto.graph.input
    assert declared == helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", 4])
    assert source.proto.SerializeToString() == before


def test_a_written_model_does_not_depend_on_the_order_of_sets():
    """Python orders a set of strings differently in each process."""
    text = """g (float[N, 8, 4, 4] x, bool c, float[8, 8, 3, 3] k) => (float[N, 8] y) {
        convolved = Conv<pads = [1, 1, 1, 1], strides = [1, 1], dilations = [1, 1]>(x, k)
        n = BatchNormalization(convolved, g, b, m, v)
        pooled = GlobalAveragePool(n)
        flat = Flatten(pooled)
        w1 = Neg(a1) w2 = Neg(a2) h1 = MatMul(flat, w1) h2 = MatMul(h1, w2) h3 = MatMul(h2, w1)
        y = If(c) <then_branch = p () => (float[N, 8] t) { t = Sum(h1, h2, h3) },
                   else_branch = q () => (float[N, 8] e) { e = Add(h3, flat) }> }"""
    saved("model.onnx", text, k=normal(8, 8, 3, 3), a1=normal(8, 8), a2=normal(8, 8, seed=1), **norm_weights(8))
    code = "import lrx; lrx.rewrite('model.onnx', 'out.onnx', rank=2, force=True, mcbn=True, device='cpu')"
    written = []
    for seed in "12":
        subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": seed}, check=True)
        written.append(Path("out.onnx").read_bytes())
    assert written[0] == written[1]
