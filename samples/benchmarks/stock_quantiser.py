"""Quantise an image classifier with ONNX Runtime's own tool, as its documentation recommends.

python samples/benchmarks/stock_quantiser.py static|dynamic MODEL.onnx TIMM_NAME CALIBRATION_FOLDER OUTPUT.onnx
"""

import os
import sys
import tempfile
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import timm
import torch
from onnxruntime import quantization
from PIL import Image

IMAGES = 104  # to calibrate on; its ranges are the extremes, which more images would only widen


def image_batches(name, files, size=8):
    """Preprocessed by timm, for the model of this name."""
    config = timm.data.resolve_data_config(pretrained_cfg=timm.get_pretrained_cfg(name).to_dict())
    transform = timm.data.create_transform(**config)
    for start in range(0, len(files), size):
        yield np.stack([transform(Image.open(file).convert("RGB")).numpy() for file in files[start : start + size]])


class Reader(quantization.CalibrationDataReader):
    def __init__(self, input_name, batches):
        self.feeds = ({input_name: batch} for batch in batches)

    def get_next(self):
        return next(self.feeds, None)


def saturates():
    """Whether this CPU adds uint8×int8 products in 16 bits, as x86 does without VNNI."""
    features = torch.cpu.get_capabilities()
    return features["architecture"] == "x86_64" and not (features["avx512_vnni"] or features["avx_vnni"])


def main(kind, source, name, folder, output):
    with tempfile.TemporaryDirectory() as scratch:
        prepared = Path(scratch, "prepared.onnx")
        quantization.quant_pre_process(source, prepared, skip_symbolic_shape=True)
        common = {"per_channel": True, "reduce_range": saturates(), "weight_type": quantization.QuantType.QInt8}
        if kind == "dynamic":
            return quantization.quantize_dynamic(prepared, output, **common)
        files = sorted(file for file in Path(folder).rglob("*") if file.suffix.lower() in (".jpg", ".jpeg", ".png"))
        spread = files[:: max(len(files) // IMAGES, 1)][:IMAGES]
        reader = Reader(onnx.load(prepared).graph.input[0].name, image_batches(name, spread))
        unsigned = quantization.QuantType.QUInt8
        return quantization.quantize_static(prepared, output, reader, activation_type=unsigned, **common)


if __name__ == "__main__":
    main(*sys.argv[1:])
