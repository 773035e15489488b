"""Compress a text model with lrx and with ONNX Runtime's dynamic quantiser, and compare the two.

python samples/benchmarks/text_models.py embedding|sentiment REVIEWS.csv FOLDER
python samples/benchmarks/text_models.py entities TAGGED.txt FOLDER

Each row of REVIEWS.csv is a label (1 for positive) and a sentence, with no header. Each line of TAGGED.txt is a
sentence of word/TAG pairs, whose tags are dropped. FOLDER gets the models and the data, and a model that is already
there is used again. Speed is the CPU time of one thread, with the models in turns.
"""

import csv
import json
import os
import subprocess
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

SEARCH = "--max-drop 1 --optimize speed --precision int8"
JOBS = {  # the model, the options of `lrx rewrite`, and the kind of file that holds the sentences
    "embedding": ("sentence-transformers/all-MiniLM-L6-v2", "--precision int8", "txt"),
    "sentiment": ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", SEARCH, "csv --text sentence"),
    "entities": ("dslim/bert-base-NER", SEARCH, "txt"),
}
SCORES = ("cosine", "neighbours", "top1", "agreement", "entities", "kl", "drop")
CALIBRATION = 600
TEST = 1000
TIMED = 64  # sentences
ROUNDS = 3


def shuffled_sentences(path):
    """Distinct sentences, each with its label, if it has one."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        if path.suffix == ".csv":
            labels = {" ".join(text.split()): int(label == "1") for label, text in csv.reader(file)}
        else:
            labels = {" ".join(pair.rpartition("/")[0] for pair in line.split()): "" for line in file if line.strip()}
    return [(text, labels[text]) for text in np.random.default_rng(0).permutation(list(labels)).tolist()]


def write_sentences(name, rows):
    """As the lines of NAME.txt, and with their labels in NAME.csv."""
    Path(f"{name}.txt").write_text("\n".join(text for text, _ in rows), encoding="utf-8")
    with Path(f"{name}.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("sentence", "label"), *rows])


def command(line):
    """What `lrx LINE` writes to stdout."""
    print(f"$ lrx {line}", flush=True)
    before = os.times()
    done = subprocess.run([sys.executable, "-m", "lrx", *line.split()], check=True, stdout=subprocess.PIPE, text=True)
    print(f"That took {sum(os.times()[2:4]) - sum(before[2:4]):.0f} s of CPU time.", flush=True)
    return done.stdout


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


def main(job, source, folder):
    name, options, data = JOBS[job]
    rows = shuffled_sentences(Path(source))
    tested = rows[-TEST:]
    Path(folder, job).mkdir(parents=True, exist_ok=True)
    os.chdir(Path(folder, job))
    write_sentences("calibration", rows[:CALIBRATION])
    write_sentences("test", tested)
    paths = model, stock_model, small = [Path(f"{kind}.onnx") for kind in ("model", "stock", "small")]
    if not model.exists():
        command(f"export {name} -o {model}")
    if not stock_model.exists():
        stock(model, stock_model)
    if not small.exists():
        print(command(f"rewrite {model} {options} --calib calibration.{data} --device cpu -o {small}"))
    sessions = [session(path) for path in paths]
    timed = sorted((text for text, _ in tested[:TIMED]), key=len)
    alone, together = (speedups(sessions, list(batches(model, timed, size))) for size in (1, 16))
    for index, path in enumerate(paths[1:], start=1):
        found = json.loads(command(f"check {path} --against {model} --data test.{data} --device cpu --json"))
        print(
            f"{path}: {path.stat().st_size / model.stat().st_size:.1%} of the bytes,",
            f"{alone[index]:.2f}× and {together[index]:.2f}× as fast as float at batch 1 and 16,",
            ", ".join(f"{key} {found[key]:.4f}" for key in SCORES if found[key] is not None),
            "(95% interval {:.2f} to {:.2f})".format(*found["drop_interval"]),
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
