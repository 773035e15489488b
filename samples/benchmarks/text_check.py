"""`lrx check` on text, timed beside sentence-transformers or a transformers pipeline.

python samples/benchmarks/text_check.py embedding|sentiment REVIEWS.csv FOLDER

The arguments are those of text_models.py, which must have run first. Times are seconds, the best of two turns. A
command's include starting Python, and a call's leave out imports. Both include loading the models.
"""

import os
import shlex
import sys
from functools import partial
from pathlib import Path

os.environ["HF_HUB_OFFLINE"] = "1"  # so that the other libraries do not wait for the network

import numpy as np
import text_loops as loops
from raw_data import command, in_turns
from text_models import JOBS, batches, session, shuffled_sentences, write_sentences

import lrx

SIZES = (20, 500)  # sentences
TURNS = 2
MODEL = "model.onnx"
CHECKS = {  # the kind of file, and the keywords of `lrx.check`
    "embedding": ("txt", {"against": MODEL, "device": "cpu"}),
    "sentiment": ("csv", {"text": "sentence", "device": "cpu"}),
}


def race(job, data):
    name = JOBS[job][0]
    keywords = CHECKS[job][1]
    line = f"lrx check {MODEL} --data {data}" + "".join(f" --{key} {value}" for key, value in keywords.items())
    commands = in_turns(partial(command, line), partial(command, shlex.join([loops.__file__, job, name, data])), TURNS)
    calls = in_turns(partial(lrx.check, MODEL, data, **keywords), partial(getattr(loops, job), name, data), TURNS)
    print(f"| {data} | {commands} | {calls} |", flush=True)


def compare_answers(job, data):
    name = JOBS[job][0]
    if job == "sentiment":
        ours = lrx.check(MODEL, data, **CHECKS[job][1]).top1
        print(f"Top-1 is {ours:.2f} by lrx, and {loops.sentiment(name, data):.2f} by the pipeline.")
        return
    texts = Path(data).read_text(encoding="utf-8").splitlines()
    (found,) = session(MODEL).run(None, next(batches(MODEL, texts, len(texts))))
    print(f"The export is within {np.abs(found - loops.embeddings(name, data)).max():.1e} of sentence-transformers.")


def main(job, source, folder):
    rows = shuffled_sentences(Path(source))
    os.chdir(Path(folder, job))
    for size in SIZES:
        write_sentences(f"first{size}", rows[:size])
    files = [f"first{size}.{CHECKS[job][0]}" for size in SIZES]
    compare_answers(job, files[0])
    for data in files:
        race(job, data)


if __name__ == "__main__":
    main(*sys.argv[1:])
