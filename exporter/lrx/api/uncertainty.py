"""What `record`, `sample` and `bundle` share: opening a model for MCBN, and settling which draws run."""

from dataclasses import dataclass, replace
from functools import partial

from lrx.api.loading import LoadedModel, open_model
from lrx.core.errors import LrxError
from lrx.core.files import PathLike
from lrx.data.options import DataKeywords, DataOptions
from lrx.evaluate.eval_model import EvalModel
from lrx.mcbn.calibration import Calibration, Holdout
from lrx.mcbn.draws import Method, Schedule, schedule
from lrx.mcbn.holdout import fit_holdout
from lrx.mcbn.independence import require_independent_rows
from lrx.mcbn.statistics import Statistics, read_statistics
from lrx.mcbn.summaries import summary_for
from lrx.passes import bundle
from lrx.runtime.devices import Device


@dataclass(frozen=True)
class Sampling:
    """A model with its statistics, and the draws that it will run under."""

    loaded: LoadedModel
    eval_model: EvalModel
    statistics: Statistics
    plan: Schedule

    def fitted(self, holdout: object, device: Device, batch_size: int) -> Holdout | None:
        """What `record` fitted, or else a fit of these very draws on `holdout`, which is read whole."""
        stored = self.statistics.holdout
        if holdout is None:
            return stored
        data = replace(self.loaded, options=replace(self.loaded.options, limit=None)).data(holdout, self.eval_model)
        fit = partial(fit_holdout, self.eval_model, self.statistics.bank, [self.plan], data, device, batch_size)
        if data.labelled or stored is None:
            return fit()
        # Without labels, only the thresholds can be fitted afresh.
        earlier = summary_for(self.eval_model, self.plan, stored, None)
        fitted = fit(Calibration(earlier.temperature, earlier.noise, earlier.spread))
        return replace(fitted, temperature=stored.temperature, constant_std=stored.constant_std)


def open_source(model: PathLike | None, reading: DataKeywords) -> LoadedModel:
    loaded = open_model(model, DataOptions(**reading))
    if bundle.METADATA_KEY in loaded.model.metadata:
        raise LrxError(f"{loaded.path}: is a bundle, whose draws are built in. Give the model that it was made from.")
    return loaded


def plan_sampling(loaded: LoadedModel, stats: PathLike, method: str, passes: int, seed: int) -> Sampling:
    statistics = read_statistics(stats, loaded.model, loaded.exposed)
    if statistics.task and not loaded.options.task:
        loaded = replace(loaded, options=replace(loaded.options, task=statistics.task))
    plan = schedule(statistics, Method.named(method), passes, seed)
    require_independent_rows(loaded.model, loaded.path)
    return Sampling(loaded, loaded.eval_model(), statistics, plan)
