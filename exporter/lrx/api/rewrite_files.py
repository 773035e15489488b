"""The files that `lrx rewrite` writes: their names, and the last edits before the model is saved."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lrx.api.loading import LoadedModel, write_model
from lrx.api.raw_input import RawInputSteps
from lrx.core.errors import LrxError
from lrx.core.files import PathLike, all_or_none
from lrx.core.provenance import origin_of, require_same_origin
from lrx.data.options import DataKeywords
from lrx.graph.layers import Norm, find_norms
from lrx.graph.model import Model
from lrx.lowrank.ranks_file import write_ranks
from lrx.passes.norm_inputs import expose_statistics
from lrx.rewriting.options import RewriteOptions
from lrx.rewriting.stages import Rewritten


@dataclass(frozen=True)
class Files:
    model: Path
    ranks: Path | None
    origin: str


def name_files(
    loaded: LoadedModel,
    options: RewriteOptions,
    output: PathLike | None,
    save_ranks: PathLike | None,
    *,
    calib: object,
    data: object,
    seed: int,
    data_options: DataKeywords,
) -> Files:
    inputs = (calib, data, options.as_keywords.get("load_ranks"))
    path = loaded.output(output or ".".join([loaded.path.stem, *options.tags, "onnx"]), *inputs)
    ranks_path = loaded.output(save_ranks, *inputs) if save_ranks else None
    if ranks_path and ranks_path.resolve() == path.resolve():
        raise LrxError(f"{path}: is named for both -o and --save-ranks. Give two names.")
    searched = None if options.max_drop is None else data  # otherwise the data only measures the result
    shaping = calib is not None or options.raw_input
    sources = {"model": loaded.path, "calib": calib, "data": searched, **(data_options if shaping else {})}
    origin = origin_of("rewrite", path, seed=seed, **sources, **options.as_keywords)
    if output is None:
        require_same_origin(path, origin)
    return Files(path, ranks_path, origin)


def write_files(
    done: Rewritten, norms: Sequence[Norm], raw: RawInputSteps | None, loaded: LoadedModel, files: Files
) -> tuple[Model, list[Norm]]:
    """Returns the model, and the BatchNorms whose statistics became inputs as they now are: fitting may move them."""
    model = raw.added_to(raw.with_target_units(done.model)) if raw else done.model
    outputs = {norm.output for norm in norms}
    names = {norm.name for norm in norms}  # a Cast takes over an output of the model if its type changes
    sampled = [x for x in find_norms(model) if x.output in outputs or x.name in names] if norms else []
    with all_or_none():
        write_model(expose_statistics(model, sampled) if sampled else model, files.model, loaded.model, files.origin)
        if files.ranks:
            write_ranks(done.plan.pairs, files.ranks)
    return model, sampled
