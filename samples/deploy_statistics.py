"""Deploying an MCBN model with its statistics, with onnxruntime and numpy alone.

python samples/deploy_statistics.py MODEL.mcbn.onnx STATS.npz INPUTS.npz [OUT.npz]
"""

import sys

import numpy as np
import onnxruntime

PASSES = 32

session = onnxruntime.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
with np.load(sys.argv[2]) as stats:
    bank = {str(name): stats[name] for name in stats["names"]}
x = {session.get_inputs()[0].name: np.load(sys.argv[3])["x"]}  # already preprocessed

draws = [dict(zip(bank, values, strict=True)) for values in zip(*bank.values(), strict=True)]
logits = np.array([session.run(None, x | draw)[0] for draw in draws[:PASSES]])  # [passes, N, classes]
each = np.exp(logits - logits.max(axis=-1, keepdims=True))
probs = (each / each.sum(axis=-1, keepdims=True)).mean(axis=0)
entropy = -(probs * np.log(np.maximum(probs, 1e-30))).sum(axis=-1)

print(f"The first input is of class {probs[0].argmax()}, with entropy {entropy[0]:.4f}.")
if len(sys.argv) > 4:
    np.savez(sys.argv[4], probs=probs, entropy=entropy)
