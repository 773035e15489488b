"""What a user would write without lrx, for raw_data.py to time.

python samples/benchmarks/raw_data_loops.py masks|table|resave MODEL.onnx DATA
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return session, json.loads(session.get_modelmeta().custom_metadata_map["lrx.preprocessing"])


def framed(image, short, side, resample):
    width, height = (short * length // min(image.size) for length in image.size)
    left = round((width - side) / 2)
    top = round((height - side) / 2)
    return np.asarray(image.resize((width, height), resample).crop((left, top, left + side, top + side)))


def masks(model, folder):
    """The mIoU, from a confusion matrix."""
    session, record = session_of(model)
    side = record["resize"]
    classes = len(record["classes"])
    counts = np.zeros(classes**2, np.int64)
    files = sorted(Path(folder, "images").iterdir())
    for first in range(0, len(files), 8):
        batch = files[first : first + 8]
        x = np.stack([framed(Image.open(file).convert("RGB"), side, side, Image.BILINEAR) for file in batch])
        names = [Path(folder, "masks", f"{file.stem}.png") for file in batch]
        y = np.stack([framed(Image.open(name), side, side, Image.NEAREST) for name in names]).astype(np.int64)
        predicted = session.run(None, {"input": x.transpose(0, 3, 1, 2) / np.float32(255)})[0].argmax(axis=1)
        counts += np.bincount((y * classes + predicted)[y != 255], minlength=classes**2)
    confusion = counts.reshape(classes, classes)
    return 100 * np.mean(confusion.diagonal() / (confusion.sum(axis=0) + confusion.sum(axis=1) - confusion.diagonal()))


def table(model, file):
    """The RMSE."""
    import pandas as pd

    session, record = session_of(model)
    rows = pd.read_csv(file)
    features = pd.get_dummies(rows, prefix_sep="=").reindex(columns=record["columns"], fill_value=0)
    x = (features.to_numpy(np.float64) - record["mean"]) / record["std"]
    predicted = (
        session.run(None, {"input": x.astype(np.float32)})[0][:, 0] * record["target_std"] + record["target_mean"]
    )
    return np.sqrt(np.mean((predicted - rows[record["target"]]) ** 2))


def resave(model, output):
    """The least that any script must do to add nodes to a model, and to see that it still loads."""
    import onnx

    onnx.save(onnx.load(model), output)
    session_of(output)


if __name__ == "__main__":
    print({"masks": masks, "table": table, "resave": resave}[sys.argv[1]](*sys.argv[2:]))
