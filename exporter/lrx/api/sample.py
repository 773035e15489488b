"""`lrx sample`: predictions with their uncertainty."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np

from lrx.api.loading import require_range
from lrx.api.uncertainty import open_source, plan_sampling
from lrx.core.errors import LrxError
from lrx.core.files import PathLike, all_or_none
from lrx.core.progress import note
from lrx.core.results import bulky
from lrx.core.tasks import Task
from lrx.core.tensors import Array, Feeds
from lrx.data.options import DataKeywords
from lrx.evaluate.eval_model import best_batch_size
from lrx.evaluate.quality import Detection, Quality
from lrx.mcbn.assess import Example, Passes, collect, detections, qualities
from lrx.mcbn.calibration import uncertainties
from lrx.mcbn.draws import DEFAULT_PASSES
from lrx.mcbn.listing import write_listing
from lrx.mcbn.sampling import Sampler
from lrx.mcbn.statistics import write_arrays
from lrx.mcbn.summaries import rejection, summary_for
from lrx.runtime.devices import choose_device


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
    curve: tuple[Passes, ...]
    ood: tuple[Detection, ...]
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
    **reading: Unpack[DataKeywords],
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
    if output is not None and csv is None and Path(output).suffix.lower() == ".csv":
        output, csv = None, output
    loaded = open_source(model, reading)
    path, listing = (loaded.output(each, stats, data, ood, holdout) if each else None for each in (output, csv))
    if path and listing and path.resolve() == listing.resolve():
        raise LrxError(f"{path}: is named for both -o and --csv. Give two names.")
    sampling = plan_sampling(loaded, stats, method, passes, seed)
    eval_model = sampling.eval_model
    plan = sampling.plan
    task = eval_model.require_task()
    reject = rejection(task, reject_rate, reject_by)
    dataset = loaded.data(data, eval_model)
    odd_data = None if ood is None else loaded.data(ood)
    target = choose_device(device)
    size = best_batch_size(loaded.model, target, batch_size)
    held = sampling.fitted(holdout, target, size)
    summary = summary_for(eval_model, plan, held, reject)
    if task is Task.REGRESSION and summary.noise is None:
        note("There is no `std`: its observation noise is fitted on --holdout DATA, which needs targets.")

    sampler = Sampler(eval_model, plan, target, size)
    gather = partial(collect, sampler, summary, plain=dataset.labelled or odd_data is not None)
    run = gather(dataset, "Sampling", keep_samples=keep_samples, pictures=pictures)
    odd = odd_data and gather(odd_data, "Sampling the odd inputs", keep_samples=False, pictures=False)
    quality = qualities(run, task, held)
    with all_or_none():
        if path:
            write_arrays(run.arrays, path)
        if listing:
            write_listing(run, task, loaded.preprocessing.classes, listing)
    ours = quality[0] if quality else Quality("")
    return SampleResult(
        model=loaded.path,
        stats=Path(stats),
        holdout=Path(holdout) if isinstance(holdout, str | Path) else None,
        output=path,
        csv=listing,
        task=task,
        method=plan.method,
        passes=passes,
        seed=seed,
        inputs=len(run.names),
        device=str(target),
        draws=None if plan.recorded is None else tuple(plan.recorded.tolist()),
        temperature=None if summary.temperature is None else float(summary.temperature),
        uncertainty={name: float(run.arrays[name].mean(dtype=np.float64)) for name in uncertainties(task)},
        top1=ours.top1,
        top5=ours.top5,
        nll=ours.nll,
        rmse=ours.rmse,
        quality=quality,
        curve=run.curve,
        ood=detections(run, odd, task) if odd else (),
        reject_rate=reject_rate,
        reject_by=reject_by,
        threshold=summary.reject[1] if summary.reject else None,
        rejected=_rejected(run.arrays),
        ood_rejected=_rejected(odd.arrays) if odd else None,
        arrays=run.arrays,
        names=run.names,
        labels=run.labels,
        classes=loaded.preprocessing.classes,
        examples=run.examples,
    )


def _rejected(arrays: Feeds) -> float | None:
    return float(100 * np.mean(~arrays["accept"])) if "accept" in arrays else None
