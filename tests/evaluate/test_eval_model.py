import numpy as np
import pytest

from lrx.evaluate.eval_model import best_batch_size, device_for
from lrx.runtime.devices import CPU, Device
from tests.graphs import model


@pytest.mark.parametrize(
    ("takes", "on_a_cpu", "on_a_gpu"),
    [
        ("float[N, 8]", 4096, 1024),
        ("float[N, 100]", 1024, 1024),
        ("float[N, 3, 32, 32]", 32, 1024),
        ("float[N, 3, 224, 224]", 4, 64),
        ("int64[N, 8]", 32, 256),
        ("int64[N, 512]", 8, 128),
    ],
)
def test_batches_shrink_as_inputs_bring_more_work(takes, on_a_cpu, on_a_gpu):
    source = model(f"g ({takes} x) => (y) {{ y = Neg(x) }}")
    assert [best_batch_size(source, device) for device in (CPU, Device("cuda"))] == [on_a_cpu, on_a_gpu]


def test_auto_leaves_a_quantised_model_on_the_cpu(monkeypatch):
    monkeypatch.setattr("lrx.runtime.devices.cuda_problem", lambda gpu: None)
    text = "g (float[N, 2] x) => (float[N, 2] y) { q = QuantizeLinear(x, s) y = DequantizeLinear(q, s) }"
    quantised = model(text, s=np.array(0.1, np.float32))
    plain = model("g (float[N, 2] x) => (float[N, 2] y) { y = Relu(x) }")
    found = [device_for(quantised, "auto"), device_for(quantised, "cuda"), device_for(plain, "auto")]
    assert [device.kind for device in found] == ["cpu", "cuda", "cuda"]
