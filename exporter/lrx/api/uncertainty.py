"""What `record`, `sample` and `bundle` share: opening a model and its statistics, and settling what runs."""

from dataclasses import dataclass, replace

from lrx.api.loading import LoadedModel, open_model
from lrx.core.errors import LrxError
from lrx.core.files import PathLike
from lrx.data.dataset import Dataset
from lrx.data.options import DataKeywords, DataOptions
from lrx.evaluate.eval_model import EvalModel
from lrx.mcbn.draws import Method, Schedule, choose_draws
from lrx.mcbn.holdout_results import HoldoutResults
from lrx.mcbn.independence import require_independent_rows
from lrx.mcbn.int8_choice import in_int8
from lrx.mcbn.rejection import parse_rejection
from lrx.mcbn.statistics import Statistics, read_statistics
from lrx.mcbn.summariser import unfitted_summary
from lrx.mcbn.summary_choice import choose_holdout, choose_summary
from lrx.metrics.conformal import require_coverage
from lrx.passes import bundle
from lrx.precision.choices import Precision
from lrx.runtime.context import Context
from lrx.tasks.prediction import Summary


@dataclass(frozen=True)
class Promises:
    """What the user asks of the held-out data."""

    reject_rate: float | None
    reject_by: str | None
    coverage: float | None


def open_source(model: PathLike | None, data_options: DataKeywords) -> LoadedModel:
    loaded = open_model(model, DataOptions(**data_options))
    if bundle.METADATA_KEY in loaded.model.metadata:
        raise LrxError(f"{loaded.path}: is a bundle, whose draws are built in. Give the model that it was made from.")
    return loaded


def open_statistics(loaded: LoadedModel, path: PathLike) -> tuple[EvalModel, Statistics]:
    """The model, ready to be sampled, and its statistics. Without --task, the one given to `record` applies."""
    statistics = read_statistics(path, loaded.model, loaded.exposed)
    if statistics.task and not loaded.options.task:
        loaded = replace(loaded, options=replace(loaded.options, task=statistics.task))
    require_independent_rows(loaded.model, loaded.path)
    return loaded.eval_model(), statistics


def choose_schedule(
    statistics: Statistics, method: str, passes: int, precision: Precision | None, seed: int
) -> Schedule:
    """The draws to run, with their plan if they run in int8."""
    schedule = choose_draws(statistics, Method.named(method), passes, seed)
    return in_int8(schedule, statistics) if precision is Precision.INT8 else schedule


def calibrate(
    eval_model: EvalModel,
    statistics: Statistics,
    schedule: Schedule,
    holdout: Dataset | None,
    promises: Promises,
    context: Context,
) -> tuple[Summary, HoldoutResults | None]:
    """The summary, with the temperature or noise, threshold and conformal quantile of exactly this schedule."""
    uncertainties = unfitted_summary(eval_model, schedule).uncertainties
    rejection = parse_rejection(uncertainties, statistics.novelty is not None, promises.reject_rate, promises.reject_by)
    require_coverage(promises.coverage)
    held = choose_holdout(eval_model, statistics, schedule, holdout, context)
    return choose_summary(eval_model, schedule, held, rejection, promises.coverage), held


def open_holdout(loaded: LoadedModel, eval_model: EvalModel, source: object) -> Dataset | None:
    """The held-out data of `sample` or `bundle`, which --limit does not cut."""
    if source is None:
        return None
    return replace(loaded, options=replace(loaded.options, limit=None)).data(source, eval_model)
