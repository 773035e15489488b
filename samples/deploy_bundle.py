"""Deploying a bundle, with onnxruntime and numpy alone.

python samples/deploy_bundle.py BUNDLE.onnx INPUTS.npz [OUT.npz]
"""

import sys

import numpy as np
import onnxruntime

session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
x = np.load(sys.argv[2])["x"]  # already preprocessed
names = [output.name for output in session.get_outputs()]
results = dict(zip(names, session.run(None, {session.get_inputs()[0].name: x}), strict=True))

for name, values in results.items():
    print(f"{name} of the first input: {values[0]}")
if len(sys.argv) > 3:
    np.savez(sys.argv[3], **results)
