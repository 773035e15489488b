"""`lrx check` on text, timed beside sentence-transformers and a transformers pipeline.

python samples/benchmarks/text_check.py REVIEWS.csv FOLDER

The arguments are those of text_models.py. Run it on one core, with taskset -c 0. Times are CPU seconds, the best of two
turns. A command's include starting Python, and a call's leave out imports. Both include loading the models.
"""

import os
import shlex
import sys
from functools import partial
from pathlib import Path

import numpy as np
import text_loops as loops
import torch
from raw_data import command, in_turns
from text_models import JOBS, batches, session, shuffled_sentences, write_sentences

import lrx

SIZES = (20, 500)  # sentences
TURNS = 2
CHECKS = {  # the kind of file, and the keywords of `lrx.check`
    "embedding": ("txt", {"against": "embedding/model.onnx"}),
    "sentiment": ("csv", {"text": "sentence"}),
}


def race(job, size):
    suffix, keywords = CHECKS[job]
    model = f"{job}/model.onnx"
    data = f"first{size}.{suffix}"
    name = JOBS[job][0]
    line = f"lrx check {model} --data {data} --device cpu" + "".join(f" --{k} {v}" for k, v in keywords.items())
    script = shlex.join([loops.__file__, job, name, data])
    commands = in_turns(partial(command, line), partial(command, script), TURNS)
    call = partial(lrx.check, model, data, device="cpu", **keywords)
    calls = in_turns(call, partial(getattr(loops, job), name, data), TURNS)
    print(f"| {job}, {size} sentences | {commands} | {calls} |", flush=True)


def compare_answers(size):
    lines = Path(f"first{size}.txt")
    model = "embedding/model.onnx"
    (found,) = session(model).run(None, next(batches(model, lines.read_text(encoding="utf-8").splitlines(), size)))
    error = np.abs(found - loops.embeddings(JOBS["embedding"][0], lines)).max()
    print(f"The export is within {error:.1e} of sentence-transformers.")
    ours = lrx.check("sentiment/model.onnx", f"first{size}.csv", text="sentence", device="cpu").top1
    print(f"Top-1 by lrx and by the pipeline: {ours}, {loops.sentiment(JOBS['sentiment'][0], f'first{size}.csv')}")


def main(source, folder):
    rows = shuffled_sentences(Path(source))
    Path(folder).mkdir(parents=True, exist_ok=True)
    os.chdir(folder)
    torch.set_num_threads(1)
    for size in SIZES:
        write_sentences(f"first{size}", rows[:size])
    for job in CHECKS:
        Path(job).mkdir(exist_ok=True)
        if not Path(job, "model.onnx").exists():
            command(f"lrx export {JOBS[job][0]} -o {job}/model.onnx")
    compare_answers(SIZES[0])
    for job in CHECKS:
        for size in SIZES:
            race(job, size)


if __name__ == "__main__":
    main(*sys.argv[1:])
