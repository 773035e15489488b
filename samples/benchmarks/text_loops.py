"""What a user would write without lrx, for text_check.py to time.

python samples/benchmarks/text_loops.py embedding|sentiment HUB_NAME DATA
"""

import csv
import sys
from pathlib import Path

import numpy as np

BATCH = 32


def embeddings(name, file):
    from sentence_transformers import SentenceTransformer

    texts = Path(file).read_text(encoding="utf-8").splitlines()
    return SentenceTransformer(name, device="cpu").encode(texts, batch_size=BATCH)


def embedding(name, file):
    """The mean cosine between two encoders. Both are the same here, as they are for lrx."""
    return np.mean(np.sum(embeddings(name, file) * embeddings(name, file), axis=1))


def sentiment(name, file):
    """The top-1 accuracy. The texts are sorted by length, since a pipeline would otherwise compute much padding."""
    from transformers import pipeline

    with Path(file).open(encoding="utf-8", newline="") as table:
        rows = sorted(csv.DictReader(table), key=lambda row: len(row["sentence"]))
    classify = pipeline("text-classification", name, device="cpu")
    answers = classify([row["sentence"] for row in rows], batch_size=BATCH, truncation=True)
    predicted = [classify.model.config.label2id[answer["label"]] for answer in answers]
    return 100 * np.mean(np.equal(predicted, [int(row["label"]) for row in rows]))


if __name__ == "__main__":
    print({"embedding": embedding, "sentiment": sentiment}[sys.argv[1]](*sys.argv[2:]))
