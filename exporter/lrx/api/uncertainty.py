"""What `record`, `sample` and `bundle` share: opening a model, its statistics and its held-out data."""

from dataclasses import replace

from lrx.api.loading import LoadedModel, open_model
from lrx.core.errors import LrxError
from lrx.core.files import PathLike
from lrx.data.dataset import Dataset
from lrx.data.options import DataKeywords, DataOptions
from lrx.evaluate.eval_model import EvalModel
from lrx.mcbn.independence import require_independent_rows
from lrx.mcbn.statistics import Statistics, read_statistics
from lrx.passes import bundle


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


def open_holdout(loaded: LoadedModel, eval_model: EvalModel, source: object) -> Dataset | None:
    """The held-out data of `sample` or `bundle`, which --limit does not cut."""
    if source is None:
        return None
    return replace(loaded, options=replace(loaded.options, limit=None)).data(source, eval_model)
