"""`lrx rewrite`: low-rank pairs, BatchNorm statistics as inputs, or both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Unpack

from lrx.api.loading import LoadedModel, open_model, require_range, write_model
from lrx.calibration.data import draw_calibration
from lrx.core.blas import one_blas_thread
from lrx.core.errors import LrxError
from lrx.core.files import PathLike, all_or_none
from lrx.core.provenance import origin_of, require_same_origin
from lrx.core.results import bulky
from lrx.core.tensors import Array
from lrx.data.options import DataKeywords, DataOptions
from lrx.evaluate.compare import Comparison
from lrx.evaluate.eval_model import best_batch_size, refuse_bundle
from lrx.graph.layers import Layer, Norm, find_layers, find_norms, matching
from lrx.graph.model import Model
from lrx.lowrank import costs
from lrx.lowrank.budget import least_fraction, mac_budget, plan_within, weight_budget
from lrx.lowrank.costs import Footprint, Pair
from lrx.lowrank.job import PairingJob, with_tokens_weighed
from lrx.lowrank.plan import plan_ranks
from lrx.lowrank.ranks_file import write_ranks
from lrx.lowrank.sensitivity import measure_sensitivity
from lrx.lowrank.svd import singular_values
from lrx.passes.norm_inputs import expose_statistics, select_norms
from lrx.rewriting.goal import RankGoal, one_goal, stated_ranks
from lrx.rewriting.search import require_enough_data, smallest_within
from lrx.rewriting.stages import Rewritten, fit_pairs, run_stages
from lrx.rewriting.verify import Judge, require_intact
from lrx.runtime.context import Context
from lrx.runtime.devices import CPU, choose_device


@dataclass(frozen=True)
class LayerChange:
    name: str
    shape: tuple[int, ...]
    rank: int | None
    form: str | None
    break_even: int | None
    weights_before: int
    weights_after: int
    macs_before: int | None
    macs_after: int | None
    relative_error: float | None  # of the weights; with calibration, of the layer's output, earlier error included
    skipped: str | None  # the reason
    singular_values: Array | None = bulky()


@dataclass(frozen=True)
class RewriteResult:
    model: Path
    output: Path
    layers: tuple[LayerChange, ...]
    weights_before: int
    weights_after: int
    macs_before: int | None
    macs_after: int | None
    bytes_before: int
    bytes_after: int
    mcbn_layers: tuple[str, ...]  # the BatchNorms whose statistics are inputs of the result
    mcbn_skipped: dict[str, str]
    calibration_inputs: int | None
    held_out: Comparison | None  # with the source, on calibration inputs that were not fitted on
    measured: Comparison | None  # with the source, on `data`: under `max_drop`, the half that the search did not use
    ranks: Path | None
    device: str | None


@one_blas_thread()
def rewrite(
    model: PathLike | None = None,
    output: PathLike | None = None,
    *,
    rank: int | None = None,
    ratio: float | None = None,
    params: float | None = None,
    macs: float | None = None,
    max_drop: float | None = None,
    load_ranks: PathLike | None = None,
    save_ranks: PathLike | None = None,
    layers: Sequence[str] = (),
    calib: object = None,
    data: object = None,
    force: bool = False,
    mcbn: bool = False,
    mcbn_layers: Sequence[str] = (),
    spectra: bool = False,
    seed: int = 0,
    device: str = "auto",
    batch_size: int | None = None,
    **reading: Unpack[DataKeywords],
) -> RewriteResult:
    """Write a rewritten model to `output`, by default the model's name with the options in it.

    Give at most one way to choose the ranks. `rank` and `ratio` (of the output features) touch linear layers, unless
    the `layers` globs name others. `params` and `macs` are the fraction that remains, and `max_drop` searches for the
    smallest model that loses no more on `data`. With `calib`, factors are fitted to data; without, they are the SVD's.
    A model whose answers collapse on `data`, or on held-out inputs of `calib`, raises `QualityError` unless `force`.
    """
    require_range("--seed", seed, 0)
    goal = one_goal(rank=rank, ratio=ratio, params=params, macs=macs, max_drop=max_drop, load_ranks=load_ranks)
    mcbn = mcbn or bool(mcbn_layers)
    _require_sense(goal, mcbn, force, layers=layers or None, calib=calib, data=data, save_ranks=save_ranks)

    loaded = open_model(model, DataOptions(**reading), prefer_default=True)
    refuse_bundle(loaded.model)
    tags = [loaded.path.stem, *([goal.tag] if goal else []), *["mcbn"] * mcbn]
    path = loaded.output(output or ".".join([*tags, "onnx"]), calib, data, load_ranks)
    ranks_path = loaded.output(save_ranks, calib, data, load_ranks) if save_ranks else None
    if ranks_path and ranks_path.resolve() == path.resolve():
        raise LrxError(f"{path}: is named for both -o and --save-ranks. Give two names.")
    shaping = {"layers": layers, "calib": calib, "force": force, "mcbn": mcbn, "mcbn_layers": mcbn_layers, "seed": seed}
    shaping |= {goal.option: goal.value} if goal else {}
    shaping |= {"data": data} if max_drop is not None else {}
    origin = origin_of("rewrite", path, model=loaded.path, **shaping, **(reading if calib is not None else {}))
    if output is None:
        require_same_origin(path, origin)
    norms = select_norms(loaded.model, mcbn_layers) if mcbn else loaded.exposed or []
    runs = calib is not None or data is not None or macs is not None
    where = choose_device(device) if runs or device != "auto" else CPU
    context = Context(where, best_batch_size(loaded.model, where, batch_size), seed)

    every = find_layers(loaded.model)
    dataset = None if data is None else loaded.data(data, loaded.eval_model())
    calibration = None if calib is None else draw_calibration(loaded.data(calib), loaded.model, context)
    judge = Judge(loaded.eval_model(), calibration, dataset, context) if calibration or dataset else None
    job = PairingJob(loaded.model, matching(every, layers, "--layers") if layers else every, calibration)
    done, measured = _reach(goal, job, judge, context, force=force, layers_named=bool(layers))
    held_out = judge.on_held_out(done.model) if judge else None
    if judge and not force and max_drop is None:
        inputs = "inputs of --data" if measured else "held-out calibration inputs"
        require_intact(measured or held_out, judge.source.task, inputs)

    sampled = _same_norms(done.model, norms)
    with all_or_none():
        write_model(expose_statistics(done.model, sampled) if sampled else done.model, path, loaded.model, origin)
        if ranks_path:
            write_ranks(done.plan.pairs, ranks_path)

    footprints = costs.example_footprints(loaded.model, every)
    considered = [layer for layer in every if layer.name in done.plan.pairs or layer.name in done.plan.skipped]
    return RewriteResult(
        model=loaded.path,
        output=path,
        layers=tuple(_change(layer, done, footprints, spectra) for layer in considered),
        weights_before=loaded.model.weight_count,
        weights_after=done.model.weight_count,
        macs_before=_total_macs(every, footprints, {}),
        macs_after=_total_macs(every, footprints, done.plan.pairs),
        bytes_before=loaded.model.nbytes,
        bytes_after=done.model.nbytes,
        mcbn_layers=tuple(norm.name for norm in sampled),
        mcbn_skipped=_unusable_norms(loaded, mcbn_layers) if mcbn else {},
        calibration_inputs=calibration.inputs if calibration else None,
        held_out=held_out,
        measured=measured,
        ranks=ranks_path,
        device=str(where) if runs else None,
    )


def _reach(
    goal: RankGoal | None, job: PairingJob, judge: Judge | None, context: Context, *, force: bool, layers_named: bool
) -> tuple[Rewritten, Comparison | None]:
    """The rewritten model and, if there is data to measure on, how it compares with its source."""
    if goal is None:
        return Rewritten(job.model), None
    if judge and goal.option == "max_drop":
        require_enough_data(judge, goal.value)
    job = with_tokens_weighed(job, context)
    build = partial(run_stages, [fit_pairs], job, context=context)
    if not goal.is_budget:
        wanted = stated_ranks(goal, job, layers_named=layers_named)
        done = build(plan_ranks(job.layers, wanted, force=force, calibrated=job.calibration is not None))
        return done, judge.on_data(done.model) if judge else None
    budget = mac_budget(job, context) if goal.option == "macs" else weight_budget(job)
    sensitivity = measure_sensitivity(job, context)
    if judge and goal.option == "max_drop":
        least = least_fraction(budget, sensitivity)
        return smallest_within(goal.value, lambda share: build(plan_within(budget, sensitivity, share)), least, judge)
    done = build(plan_within(budget, sensitivity, goal.value))
    return done, judge.on_data(done.model) if judge else None


def _require_sense(goal: RankGoal | None, mcbn: bool, force: bool, **given: object) -> None:
    if goal is None:
        if not mcbn:
            raise LrxError("Say what to rewrite: --rank K, --ratio R, --params F, --macs F, --max-drop P or --mcbn.")
        if idle := next((name for name, value in given.items() if value is not None), None):
            raise LrxError(
                f"--{idle.replace('_', '-')}: is for low-rank pairs. Add --rank or a budget, or leave it out."
            )
    elif goal.option == "max_drop" and given["data"] is None:
        raise LrxError("--max-drop needs --data DATA to measure the drop on.")
    elif goal.is_budget and given["calib"] is None and not force:
        raise LrxError(
            f"{goal.flag} without --calib can wreck a model. Add --calib DATA: a few hundred inputs, with no labels "
            "needed. --force goes ahead with plain SVD."
        )


def _same_norms(model: Model, norms: Sequence[Norm]) -> list[Norm]:
    """`norms` as they now are in `model`: fitting may have moved their statistics."""
    outputs = {norm.output for norm in norms}
    return [norm for norm in find_norms(model) if norm.output in outputs] if norms else []


def _unusable_norms(loaded: LoadedModel, globs: Sequence[str]) -> dict[str, str]:
    norms = find_norms(loaded.model)
    return {
        n.name: n.skip_reason for n in (matching(norms, globs, "--mcbn-layers") if globs else norms) if n.skip_reason
    }


def _total_macs(layers: list[Layer], footprints: dict[str, Footprint] | None, pairs: Mapping[str, Pair]) -> int | None:
    return (
        None
        if footprints is None
        else sum(costs.macs(x, footprints[x.name], pairs.get(x.name)) for x in layers if x.weight)
    )


def _change(layer: Layer, done: Rewritten, footprints: dict[str, Footprint] | None, spectra: bool) -> LayerChange:
    pair, footprint = done.plan.pairs.get(layer.name), (footprints or {}).get(layer.name)
    return LayerChange(
        name=layer.name,
        shape=layer.shape,
        rank=pair.rank if pair else None,
        form=pair.form if pair else None,
        break_even=None if layer.skip_reason else costs.break_even(layer, (pair or Pair(0)).form),
        weights_before=layer.size,
        weights_after=costs.weights(layer, pair),
        macs_before=costs.macs(layer, footprint) if footprint else None,
        macs_after=costs.macs(layer, footprint, pair) if footprint else None,
        relative_error=done.errors.get(layer.name),
        skipped=done.plan.skipped.get(layer.name),
        singular_values=singular_values(layer, pair.form) if pair and spectra else None,
    )
