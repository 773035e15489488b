"""Compress a text model with lrx and with ONNX Runtime's dynamic quantiser, and compare the two.

python samples/benchmarks/text_models.py embedding|sentiment|entities SENTENCES.csv FOLDER

Each row of SENTENCES.csv is a label (1 for positive) and a sentence, with no header. FOLDER gets the models and the
data, and a model that is already there is used again. Speed is the CPU time of one thread, with the models in turns.
"""

import csv
import os
import sys
import time
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import numpy as np
import onnx
import onnxruntime as ort
from onnxruntime import quantization
from stock_quantiser import saturates
from tokenizers import Tokenizer

import lrx

PAIRS = {"precision": "int8", "macs": 0.6}
JOBS = {
    "embedding": ("sentence-transformers/all-MiniLM-L6-v2", {"precision": "int8"}),
    "sentiment": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", PAIRS),
    "entities": ("dslim/bert-base-NER", PAIRS),
}
CALIBRATION = 1000
TEST = 1000
TIMED = 64  # sentences
ROUNDS = 5


def split(table):
    """Write calibration.txt and test.csv, which share no sentence, and return the sentences of the second."""
    with table.open(encoding="utf-8-sig", newline="") as file:
        labels = {" ".join(text.split()): int(label == "1") for label, text in csv.reader(file)}
    texts = np.random.default_rng(0).permutation(list(labels)).tolist()
    Path("calibration.txt").write_text("\n".join(texts[:CALIBRATION]), encoding="utf-8")
    tested = texts[CALIBRATION : CALIBRATION + TEST]
    with Path("test.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("sentence", "label"), *((text, labels[text]) for text in tested)])
    return tested


def stock(source, output):
    quantization.quant_pre_process(source, output, skip_symbolic_shape=True)
    signed = quantization.QuantType.QInt8
    quantization.quantize_dynamic(output, output, per_channel=True, reduce_range=saturates(), weight_type=signed)


def batches(path, texts, size):
    model = onnx.load(path)
    tokenizer = Tokenizer.from_str(next(entry.value for entry in model.metadata_props if entry.key == "lrx.tokenizer"))
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    for start in range(0, len(texts), size):
        encoded = tokenizer.encode_batch(texts[start : start + size])
        yield {x.name: np.array([getattr(each, fields[x.name]) for each in encoded]) for x in model.graph.input}


def session(path):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    return ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def speedups(sessions, feeds):
    """How many times faster than the first each session is: the median over the rounds, after one to warm up."""
    seconds = np.zeros((ROUNDS + 1, len(sessions)))
    for totals in seconds:
        for batch in feeds:
            for index, each in enumerate(sessions):
                start = time.process_time()
                each.run(None, batch)
                totals[index] += time.process_time() - start
    return np.median(seconds[1:, :1] / seconds[1:], axis=0)


def library_error(name, path, texts):
    """The largest difference between the export's embeddings and those of sentence-transformers."""
    from sentence_transformers import SentenceTransformer

    (found,) = session(path).run(None, next(batches(path, texts, len(texts))))
    return np.abs(found - SentenceTransformer(name, device="cpu").encode(texts)).max()


def main(job, table, folder):
    name, options = JOBS[job]
    table = Path(table).resolve()
    Path(folder).mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    texts = split(table)[:TIMED]
    paths = {kind: Path(f"{job}.{kind}.onnx") for kind in ("float", "stock", "lrx")}
    if not paths["float"].exists():
        lrx.export(name, paths["float"])
    if not paths["stock"].exists():
        stock(paths["float"], paths["stock"])
    if not paths["lrx"].exists():
        start = time.process_time()
        lrx.rewrite(paths["float"], paths["lrx"], calib="calibration.txt", device="cpu", **options)
        print(f"lrx rewrite took {time.process_time() - start:.0f} s of CPU time.")
    if job == "embedding":
        print(f"The export is within {library_error(name, paths['float'], texts):.1e} of sentence-transformers.")
    sessions = [session(path) for path in paths.values()]
    alone, together = (speedups(sessions, list(batches(paths["float"], sorted(texts, key=len), n))) for n in (1, 16))
    for index, (kind, path) in enumerate(list(paths.items())[1:], start=1):
        found = lrx.check(path, "test.csv", text="sentence", against=paths["float"], device="cpu")
        scores = {key: getattr(found, key) for key in ("cosine", "neighbours", "top1", "agreement", "kl", "drop")}
        print(
            f"{kind}: {path.stat().st_size / paths['float'].stat().st_size:.1%} of the bytes,",
            f"{alone[index]:.2f}× and {together[index]:.2f}× as fast as float at batch 1 and 16,",
            ", ".join(f"{key} {value:.4f}" for key, value in scores.items() if value is not None),
            f"(95% interval {found.drop_interval[0]:.2f} to {found.drop_interval[1]:.2f})",
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
