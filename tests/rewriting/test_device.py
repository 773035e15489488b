import pytest

import lrx
from lrx.runtime import devices


@pytest.mark.parametrize("device", ["cuda", "CUDA:1"])
def test_int8_for_cuda_is_refused_with_the_reason(digits, device):
    with pytest.raises(lrx.LrxError, match=r"slower there.*in float32.*TensorRT.*--precision fp16"):
        lrx.rewrite(digits.model, precision="int8", calib=digits.train, device=device)


@pytest.mark.usefixtures("no_clock")
def test_int8_is_made_for_the_cpu_on_a_machine_with_a_gpu(digits, monkeypatch, caplog):
    monkeypatch.setattr(devices, "cuda_problem", lambda _: None)
    with caplog.at_level("INFO", "lrx"):
        result = lrx.rewrite(digits.model, "int8.onnx", precision="int8", calib=digits.x[:60])
    assert result.device == "cpu"
    assert "int8" in {layer.precision for layer in result.layers}
    assert "Running on the CPU, which int8 is for" in caplog.text
