"""The cases and models that ship in the onnx package still give their expected outputs after the passes."""

import importlib
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case import node as node_cases
from onnx.reference import ReferenceEvaluator

from lrx.api.loading import open_model
from lrx.graph.editor import GraphEditor
from lrx.graph.files import load
from lrx.graph.layers import find_layers, find_norms, inlined
from lrx.graph.model import Model
from lrx.lowrank.costs import Pair, forms, sides
from lrx.lowrank.svd import as_matrix, decompose, projected
from lrx.mcbn.batch_layout import try_free_batch
from lrx.passes.norm_inputs import expose_statistics
from lrx.passes.pairs import replace_layers
from tests.graphs import to_proto

DATA = Path(onnx.__file__).parent / "backend/test/data"


def operator_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for name in ("gemm", "matmul", "batch_normalization", "conv"):  # importing one collects its cases
            importlib.import_module(f"{node_cases.__name__}.{name}")
    return [pytest.param(case, id=case.name) for case in node_cases._NodeTestCases]


def through_the_passes(source):
    """The model at full rank with its statistics as inputs, those inputs' values, and the reasons for what was left."""
    source = inlined(source)
    layers = find_layers(source)
    norms = find_norms(source)
    pairs = [(x, Pair(min(sides(x, forms(x)[-1])), forms(x)[-1])) for x in layers if not x.skip_reason]
    result = replace_layers(source, [projected(x, pair, decompose(as_matrix(x, pair.form))) for x, pair in pairs])
    usable = [norm for norm in norms if not norm.skip_reason]
    feeds = {key: w.values for norm in usable for key, w in zip(norm.keys, norm.weights[2:], strict=True)}
    return to_proto(expose_statistics(result, usable)), feeds, [x.skip_reason for x in (*layers, *norms)]


@pytest.mark.parametrize("case", operator_cases())
def test_operator_case(case):
    source = onnx.ModelProto()
    (inputs, outputs) = case.data_sets[0]
    source.CopyFrom(case.model)
    names = [value.name for value in source.graph.input]
    source.graph.initializer.extend(
        numpy_helper.from_array(np.asarray(x), n) for n, x in zip(names[1:], inputs[1:], strict=True)
    )
    del source.graph.input[1:]
    result, feeds, reasons = through_the_passes(Model.from_proto(source))
    expected = "it was exported in training mode" if "training" in case.name else None
    expected = expected if inputs[1].size else "its weights are empty"
    assert reasons == ["its weights are not a matrix" if "matmul" in case.name and inputs[1].ndim != 2 else expected]
    for found, wanted in zip(
        ReferenceEvaluator(result).run(None, {names[0]: inputs[0], **feeds}), outputs, strict=True
    ):
        np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("path", sorted(DATA.glob("light/*.onnx")), ids=lambda path: path.stem)
def test_light_model_is_skipped_with_reasons_or_stays_valid(path):
    result, _, reasons = through_the_passes(load(path))
    assert "its weights are computed, not stored" in reasons
    onnx.checker.check_model(result)


@pytest.mark.parametrize("name", ["squeezenet", "shufflenet"])
def test_light_model_opens_with_its_weights_stored_and_a_batch_that_can_be_freed(name):
    opened = open_model(DATA / f"light/light_{name}.onnx").model
    assert all(layer.weight for layer in find_layers(opened))
    assert not any(norm.skip_reason for norm in find_norms(opened))
    assert try_free_batch(opened).fixed_batch is None
    onnx.checker.check_model(to_proto(opened))


@pytest.mark.parametrize("path", sorted(DATA.glob("simple/*/model.onnx")), ids=lambda path: path.parent.name)
def test_simple_model_comes_out_unchanged(path):
    assert GraphEditor(load(path)).finish().proto.graph == onnx.load(path).graph
