"""Write a sentiment DistilBERT and tokenised sentences to the current folder, for the compression results.

python samples/benchmarks/sentences.py NEGATIVE.txt POSITIVE.txt

Each file has one sentence on a line. This gives the folder distilbert/, calibration.npz and test.npz.
"""

import sys
from pathlib import Path

import numpy as np
from transformers import AutoModelForSequenceClassification, AutoTokenizer

NAME = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PARTS = {"calibration": slice(0, 1000), "test": slice(1000, 3000)}

AutoModelForSequenceClassification.from_pretrained(NAME).save_pretrained("distilbert")
files = [Path(name).read_text(encoding="utf-8", errors="replace").splitlines() for name in sys.argv[1:3]]
sentences = np.concatenate(files)
labels = np.repeat([0, 1], [len(lines) for lines in files])
order = np.random.default_rng(0).permutation(len(labels))
tokenizer = AutoTokenizer.from_pretrained(NAME)
for name, rows in PARTS.items():
    tokens = tokenizer(sentences[order[rows]].tolist(), max_length=40, padding="max_length", truncation=True)
    np.savez(name, input_ids=tokens["input_ids"], attention_mask=tokens["attention_mask"], y=labels[order[rows]])
