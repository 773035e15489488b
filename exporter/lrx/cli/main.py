"""The commands. Each is a thin shell over the function of the same name in `lrx`."""

import gc
import json
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

import lrx
from lrx.cli import options as o
from lrx.cli.options import flag, listed, option
from lrx.cli.shell import shell
from lrx.cli.streams import guard_streams

app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)


def main() -> None:
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that staged files are removed
    if hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a job outlives its terminal, and still writes its files
    guard_streams()
    gc.set_threshold(50_000)  # the default spends a tenth of a short command on walking freshly imported modules
    try:
        app()
    finally:
        gc.freeze()  # or the last collection would walk all of PyTorch, for half a second


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"lrx {version('lrx')}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
def _lrx(
    version: Annotated[bool, typer.Option("--version", help="Show the version.", callback=_version)] = False,
) -> None:
    """Smaller, faster ONNX models that say how sure they are, without retraining.

    \b
    To compress:         export, rewrite, check, bench
    To add uncertainty:  export, record, sample, bundle
    """


@app.command()
@shell(o.PREPROCESSING)
def export(
    model: Annotated[str, typer.Argument(help="A PyTorch or safetensors file, a Hugging Face folder, or timm:NAME.")],
    output: o.Output = None,
    arch: Annotated[
        str | None, option("resnet50, timm:NAME, package.module:callable or file.py:callable.", "SPEC")
    ] = None,
    arch_args: Annotated[str | None, option("Its keyword arguments, such as '{\"num_classes\": 10}'.", "JSON")] = None,
    key: Annotated[
        str | None, option("The entry or prefix to take from a checkpoint of several models.", "NAME")
    ] = None,
    input_shape: Annotated[str | None, option("One input's sizes, without the batch axis.", "3,224,224")] = None,
    example: Annotated[
        Path | None, option("A batch of real inputs, and optionally their outputs.", "INPUTS.npz")
    ] = None,
    free_axes: Annotated[str | None, option("Axes that may take any size; 0 frees only the batch.", "2,3")] = None,
    fixed_batch: Annotated[int | None, option("Export for this batch size alone.", "N")] = None,
    trust: Annotated[bool, flag("--trust", "Let the file run code as it loads.")] = False,
    standardize: Annotated[Path | None, option("Store this training table's columns and scaling.", "TRAIN.csv")] = None,
    columns: Annotated[str | None, option("A table's feature columns, in the model's order.", "A,B,..")] = None,
    target_mean: Annotated[float | None, option("What was subtracted from the target in training.", "X")] = None,
    target_std: Annotated[float | None, option("What the target was divided by in training.", "X")] = None,
    seed: o.Seed = 0,
    **preprocessing: Any,
) -> object:
    """Write a PyTorch model as a verified ONNX file."""
    return lrx.export(
        model,
        output,
        arch=arch,
        arch_args=None if arch_args is None else _json_object(arch_args),
        key=key,
        input_shape=listed(input_shape and input_shape.lower().replace("x", ","), int, "--input-shape"),
        example=example,
        free_axes=listed(free_axes, int, "--free-axes"),
        fixed_batch=fixed_batch,
        trust=trust,
        standardize=standardize,
        columns=listed(columns, str, "--columns"),
        target_mean=target_mean,
        target_std=target_std,
        seed=seed,
        **preprocessing,
    )


@app.command()
@shell()
def inspect(model: o.ModelFile = None, report: o.Report = None) -> object:
    """List the layers, their costs and break-even ranks."""
    return lrx.inspect(model, spectra=report is not None)


@app.command()
@shell(o.READING)
def rewrite(
    model: o.ModelFile = None,
    output: o.Output = None,
    rank: Annotated[int | None, option("Pair each linear layer at this rank.", "K")] = None,
    ratio: Annotated[float | None, option("Pair each linear layer at R times its output features.", "R")] = None,
    params: Annotated[float | None, option("Keep this fraction of the weights. Needs --calib.", "F")] = None,
    macs: Annotated[float | None, option("Keep this fraction of the multiply-accumulates. Needs --calib.", "F")] = None,
    max_drop: Annotated[float | None, option("The smallest model that loses no more on --data.", "POINTS")] = None,
    load_ranks: Annotated[Path | None, option("Use the ranks that --save-ranks wrote.", "FILE")] = None,
    save_ranks: Annotated[Path | None, option("Write the chosen ranks as JSON, to edit or replay.", "FILE")] = None,
    layers: o.Layers = None,
    calib: o.Calib = None,
    data: o.OptionalData = None,
    force: Annotated[bool, flag("--force", "Pair layers that would grow; allow a budget without --calib.")] = False,
    mcbn: Annotated[bool, flag("--mcbn", "Turn the BatchNorm statistics into inputs.")] = False,
    mcbn_layers: o.McbnLayers = None,
    device: o.DeviceName = "auto",
    batch_size: o.BatchSize = None,
    seed: o.Seed = 0,
    report: o.Report = None,
    **reading: Any,
) -> object:
    """Turn layers into low-rank pairs, or BatchNorm statistics into inputs."""
    return lrx.rewrite(
        model,
        output,
        rank=rank,
        ratio=ratio,
        params=params,
        macs=macs,
        max_drop=max_drop,
        load_ranks=load_ranks,
        save_ranks=save_ranks,
        layers=layers or (),
        calib=calib,
        data=data,
        force=force,
        mcbn=mcbn,
        mcbn_layers=mcbn_layers or (),
        spectra=report is not None,
        device=device,
        batch_size=batch_size,
        seed=seed,
        **reading,
    )


@app.command()
@shell(o.READING)
def check(
    model: o.ModelFile = None,
    data: o.OptionalData = None,
    against: o.Against = None,
    max_drop: Annotated[float | None, option("Exit with 1 if more top-1 is lost against it.", "POINTS")] = None,
    device: o.DeviceName = "auto",
    batch_size: o.BatchSize = None,
    report: o.Report = None,
    **reading: Any,
) -> object:
    """Measure accuracy, and closeness to a reference model."""
    return lrx.check(model, data, against=against, max_drop=max_drop, device=device, batch_size=batch_size, **reading)


@app.command()
@shell(o.READING)
def sweep(
    model: o.ModelFile = None,
    *,
    ranks: Annotated[str, option("The ranks to try.", "800,700,600")],
    data: o.Data,
    layers: o.Layers = None,
    calib: o.Calib = None,
    device: o.DeviceName = "auto",
    batch_size: o.BatchSize = None,
    seed: o.Seed = 0,
    report: o.Report = None,
    **reading: Any,
) -> object:
    """Score many ranks in one pass over the data."""
    chosen = listed(ranks, int, "--ranks") or []
    common = {"device": device, "batch_size": batch_size, "seed": seed, **reading}
    return lrx.sweep(model, data, ranks=chosen, layers=layers or (), calib=calib, **common)


@app.command()
@shell(o.READING)
def record(
    model: o.ModelFile = None,
    *,
    data: Annotated[Path, option("Inputs like the training data; no labels needed.", "DATA", "--data")],
    output: o.Output = None,
    batch_size: Annotated[int, option("Best the one used in training: it sets how much draws vary.", "N")] = 32,
    draws: Annotated[int, option("How many batches to record.", "N")] = 128,
    raw: Annotated[bool, flag("--raw", "Do not centre the draws on the running statistics.")] = False,
    augment: Annotated[str | None, option("Augment images as training did.", "crop,flip")] = None,
    holdout: o.Holdout = None,
    mcbn_layers: o.McbnLayers = None,
    device: o.DeviceName = "auto",
    seed: o.Seed = 0,
    **reading: Any,
) -> object:
    """Record BatchNorm statistics of random batches, for MCBN."""
    return lrx.record(
        model,
        data,
        output,
        batch_size=batch_size,
        draws=draws,
        raw=raw,
        augment=listed(augment, str, "--augment") or (),
        holdout=holdout,
        mcbn_layers=mcbn_layers or (),
        device=device,
        seed=seed,
        **reading,
    )


@app.command()
@shell(o.READING)
def sample(
    model: o.ModelFile = None,
    *,
    stats: o.Stats,
    data: o.Data,
    output: o.Output = None,
    csv: Annotated[Path | None, option("Write one row for each input.", "OUT.csv")] = None,
    passes: o.Passes = 32,
    method: Annotated[str, option("shared, independent, sbn or fast.", "NAME")] = "shared",
    keep_samples: Annotated[bool, flag("--keep-samples", "Also write each pass's output.")] = False,
    ood: Annotated[Path | None, option("Odd inputs, which the uncertainty should single out.", "DATA")] = None,
    reject_rate: o.RejectRate = None,
    reject_by: o.RejectBy = None,
    holdout: o.Holdout = None,
    device: o.DeviceName = "auto",
    batch_size: o.BatchSize = None,
    seed: o.Seed = 0,
    report: o.Report = None,
    **reading: Any,
) -> object:
    """Predict with uncertainty, and score it if there are labels."""
    return lrx.sample(
        model,
        data,
        output,
        stats=stats,
        csv=csv,
        passes=passes,
        method=method,
        keep_samples=keep_samples,
        ood=ood,
        reject_rate=reject_rate,
        reject_by=reject_by,
        holdout=holdout,
        pictures=report is not None,
        device=device,
        batch_size=batch_size,
        seed=seed,
        **reading,
    )


@app.command()
@shell(o.READING)
def bundle(
    model: o.ModelFile = None,
    *,
    stats: o.Stats,
    output: o.Output = None,
    passes: o.Passes = 32,
    method: Annotated[str, option("shared, sbn or fast.", "NAME")] = "shared",
    reject_rate: o.RejectRate = None,
    reject_by: o.RejectBy = None,
    holdout: o.Holdout = None,
    device: o.DeviceName = "auto",
    seed: o.Seed = 0,
    **reading: Any,
) -> object:
    """Write one ONNX file that gives its own uncertainty."""
    return lrx.bundle(
        model,
        output,
        stats=stats,
        passes=passes,
        method=method,
        reject_rate=reject_rate,
        reject_by=reject_by,
        holdout=holdout,
        device=device,
        seed=seed,
        **reading,
    )


@app.command()
@shell()
def bench(
    model: o.ModelFile = None,
    against: o.Against = None,
    batch_size: Annotated[str, option("The batch sizes to time.", "N,..")] = "1,8,32",
    seconds: Annotated[float, option("The least time spent on each.", "S")] = 2.0,
    device: o.DeviceName = "auto",
) -> object:
    """Measure latency and throughput, turn about with a reference."""
    sizes = listed(batch_size, int, "--batch-size") or []
    return lrx.bench(model, against=against, batch_sizes=sizes, seconds=seconds, device=device)


def _json_object(text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text).items())
    except (ValueError, AttributeError):
        raise lrx.LrxError(f"--arch-args {text}: expected a JSON object, such as '{{\"num_classes\": 10}}'.") from None
