"""Answering from JPEG bytes with a classifier's `--raw-input` bundle, using onnxruntime, numpy and Pillow alone.

python samples/serve_jpeg.py BUNDLE.onnx PHOTO.jpg
"""

import io
import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
classes = json.loads(session.get_modelmeta().custom_metadata_map["lrx.preprocessing"]).get("classes")
(image_input,) = session.get_inputs()


def answer(jpeg: bytes) -> dict:
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(jpeg))).convert("L" if image_input.shape[3] == 1 else "RGB")
    probs, entropy = session.run(["probs", "entropy"], {image_input.name: np.atleast_3d(image)[None]})
    if probs.ndim > 2:
        sys.exit("This sample serves classifiers. A segmenter's classes are probs.argmax(axis=1), one for each pixel.")
    best = int(probs[0].argmax())
    return {"class": classes[best] if classes else best, "probability": float(probs.max()), "entropy": entropy.item()}


print(json.dumps(answer(Path(sys.argv[2]).read_bytes())))
