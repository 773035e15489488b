"""The result of `lrx sample`."""

from collections.abc import Iterator

from lrx.api.sample import SampleResult
from lrx.cli import options
from lrx.cli.blocks import Block, columns, table
from lrx.cli.command import Invocation
from lrx.cli.views.phrases import counted, joined, next_command


def view(result: SampleResult) -> Iterator[Block]:
    inputs = counted(result.inputs, "input")
    passes = counted(result.passes, "pass", "passes")
    yield f"Ran {inputs} on {result.device}, with {passes} each ({result.method} method)."
    means = (f"{name.replace('_', ' ')} is {value:.4g}" for name, value in result.uncertainty.items())
    yield f"On average, {joined(means)}."
    if result.temperature is not None:
        yield f"The logits of each pass were divided by the temperature {result.temperature:.3f}."
    if result.quality:
        yield from _quality(result)
    if result.ood:
        yield table({"--ood detected by": x.score.replace("_", " ")} | columns(x, "auroc fpr95") for x in result.ood)
    if result.threshold is not None:
        odd = "" if result.ood_rejected is None else f" and {result.ood_rejected:.1f}% of --ood"
        yield f"The threshold {result.threshold:.4g} rejects {result.rejected:.1f}% of --data{odd}."
    if written := [path for path in (result.output, result.csv) if path]:
        yield f"Wrote {joined(written)}."


def next_steps(result: SampleResult, invocation: Invocation) -> Iterator[str]:
    if not (result.output or result.csv):
        yield "The result for each input was not saved. To save it, add -o OUT.npz or --csv OUT.csv."
    same = [options.PASSES, options.SEED, options.REJECT_RATE, options.REJECT_BY, options.HOLDOUT]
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
