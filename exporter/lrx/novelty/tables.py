"""Recording what novelty compares an input with. The tables hold only averages over many inputs, never a single one."""

import math

import numpy as np

from lrx.core.errors import LrxError
from lrx.core.progress import note
from lrx.core.tensors import Array
from lrx.data.dataset import Dataset
from lrx.evaluate.shapes import one_input_bytes
from lrx.graph.model import Model
from lrx.novelty.probes import choose_probes
from lrx.passes.novelty import NoveltyTables, descriptors
from lrx.runtime.context import Context
from lrx.runtime.session import Session

_INPUTS = (1024, 4096)  # the fewest and the most that are asked for; in between, as many as fill `_INPUT_BYTES`
_INPUT_BYTES = 2**29
_SMALLEST_GROUP = 8  # distinct inputs
_FEWEST_DISTINCT = 2 * _SMALLEST_GROUP
_MODEL_SHARE = 1 / 16  # of the model's weights: the most numbers in each of the two tables, above these least sizes
_DIRECTIONS = (8, 64)
_GROUPS = (16, 256)
_LEAST_SCALE = 0.1  # of the typical statistic's; a channel that is nearly dead must not count for more than the rest
_LEAST_VARIANCE = 1e-3  # of a direction, after standardising


def inputs_wanted(model: Model) -> int:
    return int(np.clip(_INPUT_BYTES // one_input_bytes(model), *_INPUTS))


def record_tables(model: Model, data: Dataset, context: Context) -> NoveltyTables | None:
    """`model` has one output. None if the data is so uniform that its averages would give its inputs away."""
    probes = choose_probes(model)
    session = Session(descriptors(model, probes), context.device)
    wanted = inputs_wanted(model)
    runs = []
    with context.progress.stage("Describing the training data", min(data.size or wanted, wanted)) as advance:
        for batch in data.shuffled(wanted, context.batch_size, context.rng()):
            runs.append(tuple(session.run_rows(batch.inputs).values()))
            advance(len(batch))
    statistics, features = (np.concatenate(parts) for parts in zip(*runs, strict=True))
    if not (np.isfinite(statistics).all() and np.isfinite(features).all()):
        raise LrxError(f"{data.title}: gives NaN or infinity inside the model. Check its preprocessing.")
    distinct = _distinct(np.hstack([statistics, features]))  # an average over copies of one input would be that input
    statistics = statistics[distinct]
    features = features[distinct]
    if len(distinct) < _FEWEST_DISTINCT:
        note(f"There will be no `novelty`, which needs at least {_FEWEST_DISTINCT} different inputs in {data.title}.")
        return None

    room = _MODEL_SHARE * model.weight_count
    centre, scale = _standardisation(statistics)
    directions = int(np.clip(room // statistics.shape[1], *_DIRECTIONS))
    axes, variances = _principal_axes((statistics - centre) / scale, directions, context.rng())
    feature_centre = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    groups = _group_means(_unit(features - feature_centre), int(np.clip(room // features.shape[1], *_GROUPS)))
    return NoveltyTables(probes, centre, scale, axes, variances, feature_centre, _unit(groups).T.astype(np.float16))


def _distinct(rows: Array) -> list[int]:
    """The place of each different row. Copies may have been rounded differently, in batches of other sizes."""
    centre, scale = _standardisation(rows)
    coarse = np.rint(10 * (rows - centre) / scale).astype(np.int32)
    return list({row.tobytes(): place for place, row in enumerate(coarse)}.values())


def _standardisation(statistics: Array) -> tuple[Array, Array]:
    spread = statistics.std(axis=0, dtype=np.float64)
    typical = np.median(spread[spread > 0]) if spread.any() else 1.0
    scale = np.maximum(spread, _LEAST_SCALE * typical)
    return statistics.mean(axis=0, dtype=np.float64).astype(np.float32), scale.astype(np.float32)


def _principal_axes(standardised: Array, most: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Probabilistic PCA, by subspace iteration. There are few axes beside the rows, so that none is one input's own."""
    rows, columns = standardised.shape
    count = min(most, columns, rows // 4)
    basis = rng.standard_normal((columns, min(2 * count, columns)), np.float32)
    for _ in range(3):
        basis = np.linalg.qr(standardised.T @ (standardised @ basis))[0]
    projected = standardised @ basis
    axes = (basis @ np.linalg.eigh(projected.T @ projected)[1][:, -count:]).astype(np.float16)
    along = standardised @ axes.astype(np.float32)
    rest = np.square(standardised - along @ axes.T.astype(np.float32)).sum(axis=1).mean() / max(columns - count, 1)
    return axes, np.maximum(np.append(np.square(along).mean(axis=0), rest), _LEAST_VARIANCE)


def _group_means(vectors: Array, most: int) -> Array:
    """Each group is the first vector that is left and those nearest to it. Unlike k-means, none can be small."""
    size = max(math.ceil(len(vectors) / most), _SMALLEST_GROUP)
    taken = np.zeros(len(vectors), bool)
    means = []
    for _ in range(len(vectors) // size):
        distances = np.where(taken, np.inf, -(vectors @ vectors[taken.argmin()]))
        members = np.argpartition(distances, size - 1)[:size]
        taken[members] = True
        means.append(vectors[members].mean(axis=0))
    return np.array(means)


def _unit(vectors: Array) -> Array:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30))
