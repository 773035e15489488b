"""`lrx sample`: predictions with their uncertainty."""

from collections import Counter
from pathlib import Path
from typing import Unpack

import numpy as np

from lrx.api.loading import LoadedModel, require_range
from lrx.api.run_precision import requested, sampled_in_float16, worth_running
from lrx.api.sample_result import SampleResult
from lrx.api.uncertainty import Promises, calibrate, choose_schedule, open_holdout, open_source, open_statistics
from lrx.core.errors import LrxError
from lrx.core.files import PathLike, all_or_none
from lrx.core.progress import note
from lrx.data.options import DataKeywords
from lrx.evaluate.eval_model import context_for
from lrx.mcbn.csv_file import write_csv
from lrx.mcbn.draws import DEFAULT_PASSES
from lrx.mcbn.sampled_data import summarise_chunks
from lrx.mcbn.sampler import Sampler
from lrx.mcbn.scoring import score_ood, score_quality, score_risk, score_sampling
from lrx.mcbn.statistics import write_arrays
from lrx.metrics.quality import Quality
from lrx.precision.choices import Precision, lowest_precision


def sample(
    model: PathLike | None = None,
    data: object = None,
    output: PathLike | None = None,
    *,
    stats: PathLike,
    passes: int = DEFAULT_PASSES,
    method: str = "shared",
    precision: str | None = None,
    keep_samples: bool = False,
    ood: object = None,
    holdout: object = None,
    reject_rate: float | None = None,
    reject_by: str | None = None,
    coverage: float | None = None,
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
    noise and thresholds are fitted for these very passes, in place of what `record` fitted. `pictures` keeps small
    copies of the most and least certain inputs, and of the strangest.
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
    dataset = loaded.data(data, eval_model)
    ood_data = None if ood is None else loaded.data(ood, ood=True)
    context = context_for(loaded.model, device, batch_size, seed)

    # Choose the draws, and the temperature, noise and thresholds that go with them.
    lower = worth_running(requested(precision, loaded.model), context)
    schedule = choose_schedule(statistics, method, passes, lower, seed)
    held_data = open_holdout(loaded, eval_model, holdout)
    promises = Promises(reject_rate, reject_by, coverage)
    summary, held = calibrate(eval_model, statistics, schedule, held_data, promises, context)
    if definition.unfitted_note and summary.fitted.empty:
        note(definition.unfitted_note)

    # Run the passes, and summarise each chunk as it arrives.
    if lower is Precision.FP16:
        eval_model, schedule = sampled_in_float16(loaded, eval_model, schedule, dataset, context)
    sampler = Sampler(eval_model, [schedule], statistics.novelty, context)
    unsampled = dataset.labelled or ood is not None or coverage is not None
    chunks = sampler.chunks(dataset, "Sampling", unsampled=unsampled, thumbnails=pictures)
    sampled = summarise_chunks(chunks, dataset, schedule, summary, keep_samples=keep_samples)
    sampled_ood = None
    if ood_data is not None:
        chunks = sampler.chunks(ood_data, "Sampling the out-of-distribution inputs", unsampled=True)
        sampled_ood = summarise_chunks(chunks, ood_data, schedule, summary)

    # Score and write.
    quality = score_quality(sampled, summary, held)
    with all_or_none():
        if arrays_path:
            write_arrays(sampled.arrays, arrays_path)
        if csv_path:
            write_csv(sampled, summary, loaded.preprocessing.classes, csv_path)
    kinds = [name for name in (*summary.uncertainties, "novelty") if name in sampled.arrays]
    ours = quality[0] if quality else Quality("")
    return SampleResult(
        model=loaded.path,
        stats=Path(stats),
        holdout=Path(holdout) if isinstance(holdout, str | Path) else None,
        output=arrays_path,
        csv=csv_path,
        task=eval_model.require_task(),
        method=schedule.method,
        passes=schedule.passes,
        precision=schedule.lowered_to or lowest_precision(eval_model.model),
        seed=seed,
        inputs=len(sampled.names),
        device=str(context.device.suited_to(eval_model.model)),
        draws=None if schedule.recorded is None else tuple(schedule.recorded.tolist()),
        temperature=summary.temperature,
        uncertainty={name: float(sampled.arrays[name].mean(dtype=np.float64)) for name in kinds},
        top1=ours.top1,
        top5=ours.top5,
        nll=ours.nll,
        rmse=ours.rmse,
        quality=quality,
        sampling_gain=score_sampling(sampled, summary, held),
        risk=score_risk(sampled, summary),
        curve=sampled.curve,
        ood=score_ood(sampled, sampled_ood, summary) if sampled_ood else (),
        reject_rate=reject_rate,
        reject_by=summary.reject_by,
        threshold=summary.threshold,
        rejected=sampled.rejected,
        ood_rejected=sampled_ood.rejected if sampled_ood else None,
        rejected_for=dict(Counter(filter(None, sampled.reasons)).most_common()),
        coverage=coverage,
        conformal=definition.coverage(sampled.arrays, sampled.labels) if coverage else None,
        arrays=sampled.arrays,
        scores=sampled.scores,
        reasons=sampled.reasons,
        names=sampled.names,
        labels=sampled.labels,
        classes=loaded.preprocessing.classes,
        examples=sampled.examples,
        strangest=sampled.strangest,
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
