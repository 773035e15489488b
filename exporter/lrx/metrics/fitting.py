"""Fitting a temperature to labels, and a regression's noise to targets.

Each is a search along one number, on a grid. The losses of a grid add up piece by piece, so the outputs need not be
kept, and nothing here needs SciPy, whose import takes longer than a small job.
"""

import numpy as np

from lrx.core.tensors import Array
from lrx.metrics.classes import require_label_count

_LOG_TEMPERATURES = np.linspace(-3, 3, 25)
_LOG_RATIOS = np.linspace(-14, 16, 121)  # of (noise / spread)², where the errors have a mean square of 1
_MOST_CHOICES = 512  # pixels or labels of one input, which are plenty for fitting one number
_MOST_CLASSES = 256  # that are summed over; each of the unlikely ones then stands for several
_PIECE = 2**18  # numbers at a time
_LEAST_EXPONENT = -80.0  # below this, float32 arithmetic becomes subnormal and slow


def temperature_losses(logits: Array, truth: Array, mixing: Array | None = None) -> Array:
    """The summed NLL of the passes' mean probabilities, at each temperature that `best_temperature` considers.

    `logits` is [choices, passes, classes]. `mixing` [samples, passes] turns the passes into more samples first.
    """
    choices, weights = _representative_classes(logits, truth)
    samples = choices.shape[1] if mixing is None else len(mixing)
    step = max(_PIECE // (samples * choices.shape[2]), 1)
    losses = np.zeros(len(_LOG_TEMPERATURES))
    for start in range(0, len(truth), step):
        piece = choices[start : start + step].astype(np.float32)
        piece = piece if mixing is None else mixing.astype(np.float32) @ piece
        gaps = np.ascontiguousarray(piece.transpose(2, 0, 1))  # [classes, choices, samples]
        gaps = gaps - gaps.max(axis=0)
        for place, scale in enumerate(np.exp(-_LOG_TEMPERATURES).tolist()):
            totals = np.tensordot(weights, np.exp(np.maximum(scale * gaps, _LEAST_EXPONENT)), axes=1)
            logs = scale * gaps[0] - np.log(totals)
            best = logs.max(axis=1, keepdims=True)
            shares = np.exp(np.maximum(logs - best, _LEAST_EXPONENT))
            losses[place] -= np.sum(best[:, 0] + np.log(shares.mean(axis=1)), dtype=np.float64)
    return losses


def best_temperature(losses: Array) -> float:
    """The divisor of the logits that minimises the NLL (Guo et al. 2017), from summed `temperature_losses`.

    A standard normal prior on its logarithm keeps it from falling to zero where the model gets every label right.
    """
    return float(np.exp(_lowest(_LOG_TEMPERATURES, losses + _LOG_TEMPERATURES**2 / 2)))


def fit_noise(errors: Array, model_std: Array) -> tuple[Array, Array]:
    """The noise and the spread, at most 1, that make `errors` likeliest under a variance of (spread·std)² + noise².

    Both arguments are [N, ...], and each output is fitted apart. The draws may vary more than the model errs. Added
    noise alone could then only make its intervals wider still.
    """
    squares = np.square(errors, dtype=np.float64)
    scale = np.maximum(squares.mean(axis=0), 1e-24)
    squares = squares / scale
    variance = np.square(model_std, dtype=np.float64) / scale

    def at(ratio: Array) -> tuple[Array, Array]:
        """The best spread² for this (noise / spread)², and its loss."""
        widths = variance + ratio
        relative = np.mean(squares / widths, axis=0)
        factor = np.clip(relative, 1e-12, 1)
        return factor, np.log(factor) + np.log(widths).mean(axis=0) + relative / factor

    ratio = np.exp(_lowest(_LOG_RATIOS, np.array([at(each)[1] for each in np.exp(_LOG_RATIOS)])))
    factor, _ = at(ratio)
    return np.sqrt(factor * ratio * scale), np.sqrt(factor)


def _lowest(grid: Array, losses: Array) -> Array:
    """Where `losses` [len(grid), ...] is least: at the vertex of the parabola through its three lowest points."""
    middle = np.clip(losses.argmin(axis=0), 1, len(grid) - 2)
    left, centre, right = (np.take_along_axis(losses, np.array([middle + shift]), axis=0)[0] for shift in (-1, 0, 1))
    offset = (left - right) / np.maximum(2 * (left - 2 * centre + right), 1e-30)
    return np.asarray(grid[middle] + np.clip(offset, -1, 1) * (grid[1] - grid[0]))


def _representative_classes(choices: Array, truth: Array) -> tuple[Array, Array]:
    """The logits of each choice's true class and then of its others, and how many classes each column stands for.

    The others are ranked by their mean logit. Of very many, the likeliest count singly, and each run of less likely
    ones is represented by its middle.
    """
    others = choices.shape[2] - 1
    edges = np.arange(others + 1)
    if others > _MOST_CLASSES:
        edges = np.unique(np.geomspace(1, others + 1, _MOST_CLASSES).round().astype(int) - 1)
    mean = choices.mean(axis=1)
    mean[np.arange(len(truth)), truth] = np.inf
    ranks = np.append(0, 1 + (edges[:-1] + edges[1:]) // 2)
    kept = np.argsort(-mean, axis=1)[:, ranks]
    return np.take_along_axis(choices, kept[:, None], axis=2), np.append(1, np.diff(edges)).astype(np.float32)


def some_choices(logits: Array, labels: Array) -> tuple[Array, Array]:
    """The logits [choices, passes, classes] and labels of some of each input's labelled positions, chosen at random.

    `logits` is [N, passes, classes, ...], and `labels` is [N, ...].
    """
    by_place = logits.reshape(*logits.shape[:3], -1)
    require_label_count(labels, by_place.shape[3])
    flat = labels.reshape(len(labels), -1)
    rng = np.random.default_rng(0)
    places = [rng.permutation(np.flatnonzero(row >= 0))[:_MOST_CHOICES] for row in flat]
    rows = np.repeat(np.arange(len(flat)), [len(each) for each in places])
    columns = np.concatenate(places)
    return by_place[rows, :, :, columns], flat[rows, columns]
