"""`lrx sweep`: what each of several ranks would cost and save."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Unpack

from lrx.api.loading import open_model, require_range
from lrx.calibration.data import draw_calibration
from lrx.core.blas import one_blas_thread
from lrx.core.errors import LrxError
from lrx.core.files import PathLike
from lrx.data.options import DataKeywords, DataOptions
from lrx.evaluate.eval_model import best_batch_size, tracked_batches
from lrx.evaluate.scores import Accuracy, Closeness
from lrx.graph.layers import Layer, find_layers, matching
from lrx.lowrank import costs
from lrx.lowrank.costs import Pair
from lrx.lowrank.job import PairingJob, with_tokens_weighed
from lrx.lowrank.plan import RankPlan, plan_ranks, weight_groups
from lrx.lowrank.sweep import factor_variants, score_variants
from lrx.runtime.context import Context
from lrx.runtime.devices import choose_device

_MOST_RANKS = 64


@dataclass(frozen=True, kw_only=True)
class SweepRow(Closeness, Accuracy):
    rank: int | None  # None for the dense model
    layers: int  # that were paired
    weights: int  # of the swept layers
    model_weights: int
    shrinks: bool


@dataclass(frozen=True)
class SweepResult:
    model: Path
    inputs: int
    calibrated: bool
    device: str
    break_even: dict[str, int]  # by swept layer
    dense: SweepRow
    rows: tuple[SweepRow, ...]


@one_blas_thread()
def sweep(
    model: PathLike | None = None,
    data: object = None,
    *,
    ranks: Sequence[int],
    layers: Sequence[str] = (),
    calib: object = None,
    seed: int = 0,
    device: str = "auto",
    batch_size: int | None = None,
    **data_options: Unpack[DataKeywords],
) -> SweepResult:
    """Score the model with its linear layers, or those that the `layers` globs name, at each rank."""
    require_range("--ranks: a count of", len(ranks), 1, _MOST_RANKS)
    require_range("--ranks", min(ranks), 1)
    require_range("--seed", seed, 0)
    if data is None:
        raise LrxError("sweep needs --data DATA to score the ranks on.")
    loaded = open_model(model, DataOptions(**data_options))
    every = find_layers(loaded.model)
    chosen = matching(every, layers, "--layers") if layers else [layer for layer in every if layer.linear]
    plans = [_plan(chosen, rank, calib is not None) for rank in ranks]
    swept = [layer for layer in chosen if any(layer.name in plan.pairs for plan in plans)]
    eval_model = loaded.eval_model()
    target = choose_device(device)
    context = Context(target, best_batch_size(loaded.model, target, batch_size), seed)
    dataset = loaded.data(data, eval_model)

    calibration = None if calib is None else draw_calibration(loaded.data(calib), loaded.model, context)
    job = with_tokens_weighed(PairingJob(loaded.model, swept, calibration), context)
    variants = factor_variants(job, plans, context)
    tallies, inputs = score_variants(eval_model, variants, tracked_batches(dataset, context, "Sweeping"), target)
    if not dataset.labelled:
        eval_model.state_assumption()
    stored = [group[0] for group in weight_groups(swept)]
    whole = sum(layer.size for layer in stored)
    rows = []
    for rank, plan, tally in zip([None, *ranks], [RankPlan(), *plans], tallies, strict=True):
        weights = sum(costs.weights(layer, plan.pairs.get(layer.name)) for layer in stored)
        sizes: dict[str, Any] = {"weights": weights, "model_weights": loaded.model.weight_count - whole + weights}
        scores = asdict(tally.accuracy) | asdict(tally.closeness)
        rows.append(SweepRow(**scores, **sizes, rank=rank, layers=len(plan.pairs), shrinks=weights < whole))
    evens = {layer.name: costs.break_even(layer) for layer in swept}
    return SweepResult(loaded.path, inputs, calib is not None, str(target), evens, rows[0], tuple(rows[1:]))


def _plan(layers: Sequence[Layer], rank: int, calibrated: bool) -> RankPlan:
    plan = plan_ranks(layers, {layer.name: Pair(rank) for layer in layers}, force=True, calibrated=calibrated)
    if not plan.pairs:
        reasons = (f"{name}: {reason}." for name, reason in plan.skipped.items())
        raise LrxError(f"--ranks {rank}: pairs no layer. {next(reasons, 'Name convolutions with --layers.')}")
    return plan
