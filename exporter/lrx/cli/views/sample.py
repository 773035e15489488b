"""The result of `lrx sample`."""

from collections.abc import Iterator

import numpy as np

from lrx.api.sample import SampleResult
from lrx.cli import options
from lrx.cli.blocks import Block, columns, table
from lrx.cli.command import Invocation
from lrx.cli.views.phrases import class_name, counted, input_name, joined, next_command, passes_phrase
from lrx.metrics.conformal import Coverage
from lrx.metrics.quality import Gain

_MOST_LISTED = 50  # rejected inputs, in the report
_REASONS = {"channels": "unusual channel statistics", "features": "unfamiliar features"}


def view(result: SampleResult) -> Iterator[Block]:
    inputs = counted(result.inputs, "input")
    passes = passes_phrase(result.passes, result.precision)
    yield f"Ran {inputs} on {result.device}, with {passes} each ({result.method} method)."
    if means := [f"{_words(name)} is {value:.4g}" for name, value in result.uncertainty.items()]:
        yield f"On average, {joined(means)}."
    if result.temperature is not None:
        yield f"The logits of each pass were divided by the temperature {result.temperature:.3f}."
    if result.quality:
        yield from _quality(result)
    if result.sampling_gain:
        yield _gain(result.sampling_gain, result.quality[-1].name)
    if result.conformal:
        yield from _coverage(result, result.conformal)
    if result.ood:
        yield table({"--ood detected by": _words(x.score)} | columns(x, "auroc fpr95") for x in result.ood)
    if result.reject_by:
        yield from _rejection(result, result.reject_by)
    if written := [path for path in (result.output, result.csv) if path]:
        yield f"Wrote {joined(written)}."


def next_steps(result: SampleResult, invocation: Invocation) -> Iterator[str]:
    if not (result.output or result.csv):
        yield "The result for each input was not saved. To save it, add -o OUT.npz or --csv OUT.csv."
    same = [options.PASSES, options.PASS_PRECISION, options.SEED]
    same += [options.REJECT_RATE, options.REJECT_BY, options.COVERAGE, options.HOLDOUT]
    same += options.PREPROCESSING if result.holdout else [options.TASK]
    method = [] if result.method in ("shared", "independent") else ["--method", result.method]  # a bundle shares
    yield next_command("bundle", result.model, "--stats", result.stats, *method, *invocation.repeated(same))


def _quality(result: SampleResult) -> Iterator[Block]:
    regression = result.task == "regression"
    if len(result.curve) > 1:
        unsampled = {"passes": "unsampled"} | columns(result.quality[1], "rmse" if regression else "top1 nll pll")
        yield table([unsampled, *(columns(point, "passes top1 nll pll rmse") for point in result.curve)])
    names = "rmse pll crps" if regression else "top1 nll brier ece crps aurc"
    rows = []
    for quality in result.quality:
        coverage = {f"in {level}%": share for level, share in (quality.coverage or {}).items()}
        rows.append({"predictor": quality.name, **columns(quality, names), **coverage})
    yield table(rows)


def _gain(gain: Gain, baseline: str) -> str:
    interval = f"95% interval {gain.low:.4f} to {gain.high:.4f}"
    if gain.low > 0:
        return f"Sampling lowers the NLL by {gain.nll:.4f} from that of {baseline} alone ({interval})."
    return (
        f"Sampling adds nothing measurable to the NLL of {baseline} alone: it gains {gain.nll:.4f} ({interval}). "
        "--method plain gives that in one pass."
    )


def _coverage(result: SampleResult, found: Coverage) -> Iterator[str]:
    if found.width is not None:
        yield f"The intervals for --coverage {result.coverage} are {found.width:.4g} wide on average."
    else:
        sizes = f"{found.size:.3f} classes on average, and {found.empty:.1f}% are empty"
        yield f"The prediction sets for --coverage {result.coverage} hold {sizes}."
    if found.achieved is not None and found.worst_class is not None:
        worst = (
            f"{found.worst_class_achieved:.1f}% for the worst class, {class_name(result.classes, found.worst_class)}"
        )
        yield f"They cover the truth for {found.achieved:.1f}% of --data, and {worst}."
    elif found.achieved is not None:
        yield f"They cover the truth for {found.achieved:.1f}% of --data."


def _rejection(result: SampleResult, score: str) -> Iterator[Block]:
    odd = "" if result.ood_rejected is None else f" and {result.ood_rejected:.1f}% of --ood"
    name = "the combined score" if score == "combined" else _words(score)
    yield f"The threshold {result.threshold:.4g} on {name} rejects {result.rejected:.1f}% of --data{odd}."
    if not result.rejected_for:
        return
    if score in ("combined", "novelty"):
        counts = (f"{count:,} for {_reason(reason)}" for reason, count in result.rejected_for.items())
        yield f"Of --data, it rejects {joined(counts)}."
    rejected = np.flatnonzero(~result.arrays["accept"])
    worst = rejected[np.argsort(-result.scores[score][rejected], kind="stable")][:_MOST_LISTED]
    rows = (
        {"most firmly rejected": input_name(result.names[index]), "mainly for": _reason(result.reasons[index])}
        | {name: float(result.scores[name][index]) for name in (*result.uncertainty, score)}
        for index in worst
    )
    yield table(rows, report_only=True)


def _reason(score: str) -> str:
    return _REASONS.get(score, f"high {_words(score)}")


def _words(name: str) -> str:
    return name.replace("_", " ")
