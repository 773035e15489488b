import numpy as np
import pytest
from sklearn.metrics import jaccard_score

import lrx
from lrx.core.tasks import Task
from lrx.evaluate.drop import DropMeter
from tests.graphs import normal, run, saved

LINEAR = "g (float[N, 8] x) => (float[N, ?] y) { y = MatMul(x, w) }"
PIXELS = "g (float[N, 3, 20, 20] x) => (float[N, 3, 20, 20] y) { y = Add(x, b) }"


def measured(task, output, reference, labels):
    meter = DropMeter(task, labels is not None)
    meter.add(output, reference, labels)
    return meter.drop


@pytest.mark.parametrize("task", [Task.CLASSIFICATION, Task.REGRESSION, Task.MULTILABEL])
def test_the_interval_holds_the_true_drop_about_19_times_in_20(task):
    def draw(count, seed):
        reference = 2 * normal(count, 4, seed=seed)
        truth = reference + normal(count, 4, seed=seed + 1000)
        labels = {Task.CLASSIFICATION: truth.argmax(axis=1), Task.REGRESSION: truth}.get(task, (truth > 0).astype(int))
        return measured(task, reference + 0.5 * normal(count, 4, seed=seed + 2000), reference, labels)

    true = draw(100_000, 999).value
    covered = [drop.low <= true <= drop.high for drop in (draw(150, seed) for seed in range(100))]
    assert 88 <= sum(covered) <= 100
    assert draw(15_000, 0).high - draw(15_000, 0).low < (draw(150, 0).high - draw(150, 0).low) / 5


def test_few_inputs_pass_only_a_model_that_hardly_moved():
    x = normal(3000, 8)
    saved("old.onnx", LINEAR, w=normal(8, 5))
    saved("new.onnx", LINEAR, w=normal(8, 5) + 0.15 * normal(8, 5, seed=1))
    unchanged = x[run("new.onnx", x=x)[0].argmax(axis=1) == run("old.onnx", x=x)[0].argmax(axis=1)]
    lucky = lrx.check("new.onnx", unchanged[:100], against="old.onnx", max_drop=1)
    assert (lucky.drop, lucky.passed, lucky.drop_interval) == (0, False, pytest.approx((0, 3)))
    assert lrx.check("new.onnx", unchanged[:1000], against="old.onnx", max_drop=1).passed
    assert lrx.check("old.onnx", unchanged[:20], against="old.onnx", max_drop=1).passed


@pytest.mark.parametrize("labelled", [True, False])
def test_a_segmenter_that_lost_a_rare_class_fails(labelled):
    masks = np.random.default_rng(0).integers(2, size=(12, 20, 20))
    masks[:, 0, 0] = 2
    x = np.moveaxis(np.eye(3, dtype=np.float32)[masks], -1, 1) + 0.2 * normal(12, 3, 20, 20)
    saved("old.onnx", PIXELS, b=np.zeros((3, 1, 1), np.float32))
    saved("new.onnx", PIXELS, b=np.array([0, 0, -9], np.float32).reshape(3, 1, 1))
    new, old = (run(name, x=x)[0].argmax(axis=1).ravel() for name in ("new.onnx", "old.onnx"))
    truth = masks.ravel() if labelled else old
    scores = [100 * jaccard_score(truth, each, average="macro") for each in (new, old)]
    found = lrx.check("new.onnx", (x, masks) if labelled else x, against="old.onnx", max_drop=1)
    assert (found.passed, found.drop) == (False, pytest.approx(scores[1] - scores[0]))
    assert found.miou == (pytest.approx(scores[0]) if labelled else None)


def test_a_multilabel_model_that_finds_nothing_fails():
    labels = np.eye(200, dtype=int)
    drop = measured(Task.MULTILABEL, -np.ones((200, 200)), 2.0 * labels - 1, labels)
    assert (drop.value, drop.unit) == (100, "points of mIoU")
