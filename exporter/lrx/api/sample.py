"""`lrx sample`: predictions with their uncertainty."""

from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import numpy as np

from lrx.api.loading import LoadedModel, require_range
from lrx.api.uncertainty import open_holdout, open_source, open_statistics
from lrx.core.errors import LrxError
from lrx.core.files import PathLike, all_or_none
from lrx.core.progress import note
from lrx.core.results import bulky
from lrx.core.tensors import Array, Feeds
from lrx.data.options import DataKeywords
from lrx.evaluate.eval_model import context_for
from lrx.mcbn.csv_file import write_csv
from lrx.mcbn.draws import DEFAULT_PASSES, Method, choose_draws
from lrx.mcbn.rejection import parse_rejection
from lrx.mcbn.sampled_data import CurvePoint, summarise_chunks
from lrx.mcbn.sampler import Sampler
from lrx.mcbn.scoring import score_ood, score_quality
from lrx.mcbn.statistics import write_arrays
from lrx.mcbn.summary_choice import choose_holdout, choose_summary
from lrx.mcbn.thumbnails import Example
from lrx.metrics.quality import OodScore, Quality


@dataclass(frozen=True)
class SampleResult:
    model: Path
    stats: Path
    holdout: Path | None
    output: Path | None
    csv: Path | None
    task: str
    method: str
    passes: int
    seed: int
    inputs: int
    device: str
    draws: tuple[int, ...] | None  # the recorded draws that `shared` used, in order
    temperature: float | None  # that divided each pass's logits
    uncertainty: dict[str, float]  # the mean of each kind
    top1: float | None  # these four repeat MCBN's row of `quality`
    top5: float | None
    nll: float | None
    rmse: float | None
    quality: tuple[Quality, ...]
    curve: tuple[CurvePoint, ...]
    ood: tuple[OodScore, ...]
    reject_rate: float | None
    reject_by: str | None
    threshold: float | None
    rejected: float | None  # percent of the inputs
    ood_rejected: float | None
    arrays: Feeds = bulky()  # what `output` holds
    names: tuple[str, ...] = bulky()
    labels: Array | None = bulky()
    classes: tuple[str, ...] | None = bulky()
    examples: tuple[Example, ...] = bulky()


def sample(
    model: PathLike | None = None,
    data: object = None,
    output: PathLike | None = None,
    *,
    stats: PathLike,
    passes: int = DEFAULT_PASSES,
    method: str = "shared",
    keep_samples: bool = False,
    ood: object = None,
    holdout: object = None,
    reject_rate: float | None = None,
    reject_by: str | None = None,
    csv: PathLike | None = None,
    pictures: bool = False,
    seed: int = 0,
    device: str = "auto",
    batch_size: int | None = None,
    **data_options: Unpack[DataKeywords],
) -> SampleResult:
    """Run every input of `data` under `passes` draws from `stats`, and reduce them.

    The arrays go to `output` and one row for each input to `csv`, if those are given. With labels, the result is scored
    beside the unsampled model. `ood` is data that the model should be unsure of. On `holdout`, the temperature,
    noise and threshold are fitted for these very passes, in place of what `record` fitted. `pictures` keeps small
    copies of the most and least certain inputs.
    """
    require_range("--seed", seed, 0)
    if data is None:
        raise LrxError("sample needs --data DATA: the inputs to predict.")

    # Load the model and open the data.
    loaded = open_source(model, data_options)
    arrays_path, csv_path = _output_paths(loaded, output, csv, stats, data, ood, holdout)
    eval_model, statistics = open_statistics(loaded, stats)
    definition = eval_model.require_prediction()
    eval_model.state_assumption()
    rejection = parse_rejection(definition.uncertainties, reject_rate, reject_by)
    dataset = loaded.data(data, eval_model)
    ood_data = None if ood is None else loaded.data(ood, ood=True)
    context = context_for(loaded.model, device, batch_size, seed)

    # Choose the draws, and the temperature, noise and threshold that go with them.
    schedule = choose_draws(statistics, Method.named(method), passes, context.seed)
    held = choose_holdout(eval_model, statistics, schedule, open_holdout(loaded, eval_model, holdout), context)
    summary = choose_summary(eval_model, schedule, held, rejection)
    if definition.unfitted_note and summary.fitted.empty:
        note(definition.unfitted_note)

    # Run the passes, and summarise each chunk as it arrives.
    sampler = Sampler(eval_model, schedule, context)
    chunks = sampler.chunks(dataset, "Sampling", unsampled=dataset.labelled or ood is not None, thumbnails=pictures)
    sampled = summarise_chunks(chunks, dataset, schedule, summary, keep_samples=keep_samples)
    sampled_ood = None
    if ood_data is not None:
        chunks = sampler.chunks(ood_data, "Sampling the out-of-distribution inputs", unsampled=True)
        sampled_ood = summarise_chunks(chunks, ood_data, schedule, summary)

    # Score and write.
    quality = score_quality(sampled, definition, held)
    with all_or_none():
        if arrays_path:
            write_arrays(sampled.arrays, arrays_path)
        if csv_path:
            write_csv(sampled, definition, loaded.preprocessing.classes, csv_path)
    ours = quality[0] if quality else Quality("")
    return SampleResult(
        model=loaded.path,
        stats=Path(stats),
        holdout=Path(holdout) if isinstance(holdout, str | Path) else None,
        output=arrays_path,
        csv=csv_path,
        task=eval_model.require_task(),
        method=schedule.method,
        passes=passes,
        seed=seed,
        inputs=len(sampled.names),
        device=str(context.device),
        draws=None if schedule.recorded is None else tuple(schedule.recorded.tolist()),
        temperature=summary.temperature,
        uncertainty={name: float(sampled.arrays[name].mean(dtype=np.float64)) for name in definition.uncertainties},
        top1=ours.top1,
        top5=ours.top5,
        nll=ours.nll,
        rmse=ours.rmse,
        quality=quality,
        curve=sampled.curve,
        ood=score_ood(sampled, sampled_ood, definition) if sampled_ood else (),
        reject_rate=reject_rate,
        reject_by=reject_by,
        threshold=summary.threshold,
        rejected=sampled.rejected,
        ood_rejected=sampled_ood.rejected if sampled_ood else None,
        arrays=sampled.arrays,
        names=sampled.names,
        labels=sampled.labels,
        classes=loaded.preprocessing.classes,
        examples=sampled.examples,
    )


def _output_paths(
    loaded: LoadedModel, output: PathLike | None, csv: PathLike | None, *inputs: object
) -> tuple[Path | None, Path | None]:
    """The paths of the arrays and of the CSV file. An `output` that ends in .csv is taken for the latter."""
    if output is not None and csv is None and Path(output).suffix.lower() == ".csv":
        return None, loaded.output(output, *inputs)
    arrays_path = loaded.output(output, *inputs) if output else None
    csv_path = loaded.output(csv, *inputs) if csv else None
    if arrays_path and csv_path and arrays_path.resolve() == csv_path.resolve():
        raise LrxError(f"{arrays_path}: is named for both -o and --csv. Give two names.")
    return arrays_path, csv_path
