"""`check --against` gives each model the preprocessing and the classes that it stores."""

import json

import numpy as np
import onnx
import pytest

import lrx
from tests.graphs import normal, proto, run

W = normal(48, 3)
NAMES = np.array(["ant", "bee", "cow"])


def stored(path, w=W, **record):
    model = proto("g (float[N, 3, 4, 4] x) => (float[N, 3] y) { f = Flatten(x) y = MatMul(f, w) }", w=w)
    onnx.helper.set_model_props(model, {"lrx.preprocessing": json.dumps(record)} if record else {})
    onnx.save(model, path)
    return path


def test_each_model_gets_its_own_normalisation():
    pixels = np.random.default_rng(0).integers(256, size=(50, 3, 4, 4), dtype=np.uint8)
    old = run(stored("old.onnx", mean=[0.5] * 3, std=[0.25] * 3), x=(pixels / np.float32(255) - 0.5) / 0.25)[0]
    new = run(stored("new.onnx", normalize="unit"), x=pixels / np.float32(255))[0]
    found = lrx.check("new.onnx", (pixels, old.argmax(axis=1)), against="old.onnx", max_drop=1)
    assert (found.reference.top1, found.passed) == (100, False)
    assert found.top1 == pytest.approx(100 * np.mean(new.argmax(axis=1) == old.argmax(axis=1)))
    assert lrx.check("new.onnx", pixels, against=stored("bare.onnx")).max_error == 0
    with pytest.raises(lrx.LrxError, match="another preprocessing"):
        lrx.check("new.onnx", against="old.onnx")


def test_classes_are_compared_by_name():
    x = normal(50, 3, 4, 4)
    labels = run(stored("old.onnx", classes=NAMES.tolist()), x=x)[0].argmax(axis=1)
    order = [2, 0, 1]
    stored("same.onnx", W[:, order], classes=NAMES[order].tolist())
    stored("swapped.onnx", classes=NAMES[order].tolist())
    same = lrx.check("same.onnx", (x, NAMES[labels]), against="old.onnx", max_drop=1)
    assert (same.passed, same.top1, same.agreement) == (True, 100, 100) and same.max_error < 1e-5
    assert lrx.check("swapped.onnx", (x, NAMES[labels]), against="old.onnx").drop == 100
    assert lrx.check("swapped.onnx", x, against="old.onnx").agreement == 0
    with pytest.raises(lrx.LrxError, match="different orders"):
        lrx.check("swapped.onnx", (x, labels), against="old.onnx")
    with pytest.raises(lrx.LrxError, match="other classes"):
        lrx.check(stored("other.onnx", classes=["ant", "bee", "dog"]), x, against="old.onnx")


def test_inputs_in_another_order_are_matched_by_name():
    text = "g (float[N, 4] {}, float[N, 4] {}) => (float[N, 4] y) {{ y = Sub(a, b) }}"
    onnx.save(proto(text.format("a", "b")), "old.onnx")
    onnx.save(proto(text.format("b", "a")), "new.onnx")
    assert lrx.check("new.onnx", {"a": normal(9, 4), "b": normal(9, 4, seed=1)}, against="old.onnx").max_error == 0
