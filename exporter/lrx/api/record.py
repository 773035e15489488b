"""`lrx record`: the BatchNorm statistics, novelty tables and held-out scores that uncertainty is computed from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Unpack

from lrx.api.loading import LoadedModel, require_range
from lrx.api.uncertainty import open_source
from lrx.core.errors import LrxError
from lrx.core.files import PathLike
from lrx.core.provenance import origin_of, require_same_origin
from lrx.core.tensors import Array
from lrx.data.labels.encoder import NotClassLabels
from lrx.data.options import DataKeywords
from lrx.evaluate.eval_model import context_for
from lrx.graph.layers import Norm, find_norms
from lrx.mcbn.bank import Bank
from lrx.mcbn.batch_layout import freest_head
from lrx.mcbn.draws import MOST_PASSES
from lrx.mcbn.fast_draws import PROBES, Influence, measure_influence
from lrx.mcbn.holdout_fitting import fit_holdout
from lrx.mcbn.holdout_schedules import usual_schedules
from lrx.mcbn.independence import require_independent_rows
from lrx.mcbn.int8_planning import plan_int8
from lrx.mcbn.recording import corrected_bank, record_bank, taking_batches_of
from lrx.mcbn.statistics import Statistics, write_statistics
from lrx.novelty.tables import inputs_wanted, record_tables
from lrx.passes.norm_inputs import select_norms
from lrx.tasks.prediction import Fitted

_CHECKED_LABELS = {True: 64, False: 1024}  # by whether the inputs are images, which are slow to read


@dataclass(frozen=True)
class RecordResult:
    model: Path
    output: Path
    layers: int
    channels: int
    draws: int
    batch_size: int
    centred: bool
    holdout: bool
    temperature: float | None  # this and the next two are those of the default method and passes
    noise: tuple[float, ...] | None
    spread: tuple[float, ...] | None
    device: str
    novelty: bool
    int8_layers: int  # that `--precision int8` lowers


def record(
    model: PathLike | None = None,
    data: object = None,
    output: PathLike | None = None,
    *,
    batch_size: int = 32,
    draws: int = 128,
    raw: bool = False,
    augment: Sequence[str] = (),
    holdout: object = None,
    mcbn_layers: Sequence[str] = (),
    seed: int = 0,
    device: str = "auto",
    **data_options: Unpack[DataKeywords],
) -> RecordResult:
    """Record `draws` batches' statistics to `output`, by default the model's name with .stats.npz.

    `batch_size` sets how much the draws vary: give the one used in training. Unless `raw`, the draws are centred on
    the running statistics. On `holdout`, data that training did not see, novelty and the rejection thresholds are
    fitted, and with labels the temperature or noise and the coverage. With it, the model needs no BatchNorm.
    """
    require_range("--draws", draws, 1, MOST_PASSES)
    require_range("--seed", seed, 0)
    if data is None:
        raise LrxError("record needs --data DATA: inputs like those that the model was trained on.")
    if draws < 2 and not raw:
        raise LrxError("--draws 1: one centred draw is just the running statistics. Record more, or add --raw.")

    # Load the model and open the data.
    loaded = open_source(model, data_options)
    path = loaded.output(output or f"{loaded.path.stem}.stats.npz", data, holdout)
    options = {"batch_size": batch_size, "draws": draws, "raw": raw, "augment": augment, "mcbn_layers": mcbn_layers}
    origin = origin_of(
        "record", path, model=loaded.path, data=data, holdout=holdout, seed=seed, **options, **data_options
    )
    if not output:
        require_same_origin(path, origin)
    if loaded.exposed and mcbn_layers:
        raise LrxError(f"--mcbn-layers: {loaded.path} has its layers chosen already. Leave it out.")
    norms = _norms(loaded, mcbn_layers, required=holdout is None)
    eval_model = loaded.eval_model()
    if eval_model.assumed:
        data = _with_checked_labels(loaded, data)
    dataset = loaded.data(data)
    context = context_for(loaded.model, device, seed=seed)
    held_data = None
    if holdout is not None:
        eval_model.require_prediction()
        eval_model.state_assumption()
        held_data = loaded.data(holdout, eval_model)
        recorded_inputs = draws * batch_size if norms else 0
        dataset = dataset.rereadable(max(recorded_inputs, inputs_wanted(loaded.model)), context.rng())

    # Record one draw for each batch, centre the draws, and measure what --method fast needs.
    batches = dataset.random_batches(draws, batch_size, context.rng(), augment) if norms else None
    first = next(batches or dataset.shuffled(PROBES, PROBES, context.rng()))
    probes = first[:PROBES].inputs
    require_independent_rows(loaded.model, loaded.path, probes)
    task = eval_model.task if data_options.get("task") else None
    statistics = Statistics(Bank.empty(), Influence.none(), batch_size, not raw, task)
    macs = 0.0
    if batches:
        tracked = context.progress.track(chain([first], batches), "Recording", draws)
        recorded = record_bank(taking_batches_of(batch_size, loaded.model, loaded.path), norms, tracked, context)
        bank = corrected_bank(recorded, dataset, batch_size, raw=raw)
        statistics = replace(statistics, bank=bank, influence=measure_influence(eval_model, bank, probes, context))
        macs = recorded.estimate_macs(loaded.model, batch_size)

    # Describe the training data for novelty and for int8, fit the usual schedules on the held-out data, and write.
    fitted = Fitted()
    if held_data is not None:
        novelty = record_tables(freest_head(eval_model), dataset, context)
        int8 = plan_int8(eval_model, statistics.bank, dataset, macs, context) if norms else None
        statistics = replace(statistics, novelty=novelty, int8=int8)
        schedules = usual_schedules(statistics, eval_model, held_data, macs, context.seed)
        results = fit_holdout(eval_model, statistics, schedules, held_data, context)
        statistics = replace(statistics, holdout=results)
        fitted = results.fits[schedules[0].settings].fitted
    write_statistics(statistics, loaded.model, path, origin)
    return RecordResult(
        model=loaded.path,
        output=path,
        layers=len(norms),
        channels=statistics.bank.mean.shape[1],
        draws=len(statistics.bank),
        batch_size=batch_size,
        centred=not raw,
        holdout=held_data is not None,
        temperature=None if fitted.temperature is None else float(fitted.temperature),
        noise=_numbers(fitted.noise),
        spread=_numbers(fitted.spread),
        device=str(context.device),
        novelty=statistics.novelty is not None,
        int8_layers=len(statistics.int8.layers) if statistics.int8 else 0,
    )


def _norms(loaded: LoadedModel, globs: Sequence[str], *, required: bool) -> list[Norm]:
    """The BatchNorm layers to sample. A model may have none, unless they are all that would be recorded."""
    if not (required or globs) and all(norm.skip_reason for norm in find_norms(loaded.model)):
        return []
    return loaded.exposed or select_norms(loaded.model, globs)


def _with_checked_labels(loaded: LoadedModel, data: object) -> object:
    """`data`, unless its first labels show that the model is not the classifier that it was taken for."""
    start = data
    if isinstance(data, Iterator):  # it can be read only once
        taken = list(islice(data, 1))
        start = iter(taken)
        data = chain(taken, data)
    try:
        labelled = loaded.data(start, loaded.eval_model())
        if labelled.labelled:
            next(labelled.batches(_CHECKED_LABELS[labelled.images]))
    except NotClassLabels as error:
        raise LrxError(f"The model looks like a classifier, but its data does not, so give --task. {error}") from error
    except LrxError:
        pass  # Recording needs no labels, and it reports a fault in the inputs when it reads them.
    return data


def _numbers(values: Array | None) -> tuple[float, ...] | None:
    return None if values is None else tuple(values.ravel().tolist())
