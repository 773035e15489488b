"""Calibration batches of texts. Each holds texts of one length, so that no padding is fitted or measured."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from lrx.core.tensors import Feeds
from lrx.data.batch import Batch, regrouped

_TOKENS = 256  # in a batch, unless one text is longer


def unpadded_batches(rows: Sequence[Batch], rng: np.random.Generator) -> list[Feeds]:
    """Batches of about as many tokens each, in random order, except that those of rare lengths come last.

    The fullest is first, because memory and work are planned by it.
    """
    tokens = max(_TOKENS, *(row.length for row in rows))
    by_length = groupby(sorted(rows, key=lambda row: row.length), lambda row: row.length)
    batches = [batch for length, alike in by_length for batch in regrouped(alike, tokens // length)]
    sizes = [len(batch) * batch.length for batch in batches]
    fullest = int(np.argmax(sizes))
    order = sorted(rng.permutation(len(batches)), key=lambda index: (index != fullest, 2 * sizes[index] < tokens))
    return [batches[index].inputs for index in order]
