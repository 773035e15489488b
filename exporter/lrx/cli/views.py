"""Each command's result as lines and tables."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from lrx.cli.blocks import Block, Hint, counted, fields, hint, short, table
from lrx.core.drop import Drop

if TYPE_CHECKING:
    import lrx
    from lrx.api.rewrite import LayerChange
    from lrx.evaluate.compare import Comparison

_ACCURACY = "top1 top5 miou nll rmse"
_CLOSENESS = "agreement kl max_error relative_error"


def view(result: object) -> list[Block]:
    return list(_VIEWS[type(result).__name__](result))


def _export(result: "lrx.ExportResult") -> Iterator[Block]:
    yield from result.assumptions
    norms = counted(result.batchnorms, "BatchNorm")
    yield f"Wrote {result.output}: {result.weights:,} weights, {norms}, opset {result.opset}."
    yield f"{'; '.join(result.inputs)} -> {'; '.join(result.outputs)}"
    yield f"It matches PyTorch to {result.max_error:.1e}."
    yield hint("inspect", result.output)


def _inspect(result: "lrx.InspectResult") -> Iterator[Block]:
    yield f"{result.model}: {'; '.join(result.inputs)} -> {'; '.join(result.outputs)}"
    if result.layers:
        yield table({"layer": x.name} | fields(x, "op shape weights macs break_even") for x in result.layers)
    yield from _reasons("Cannot be paired", {x.name: x.obstacle for x in result.layers})
    if result.batchnorms:
        statistics = {True: "inputs", False: "stored"}
        yield table(
            {"BatchNorm": x.name, "channels": x.channels, "statistics": statistics[x.exposed]}
            for x in result.batchnorms
        )
    yield from _reasons("Cannot be sampled", {x.name: x.obstacle for x in result.batchnorms})
    macs = "" if result.macs is None else f", {result.macs:,} MACs for one input"
    yield f"{result.weights:,} weights{macs}, {short(result.bytes)}B, {counted(len(result.batchnorms), 'BatchNorm')}."
    yield hint("rewrite", result.model, "--params", 0.5, "--calib", "DATA")


def _rewrite(result: "lrx.RewriteResult") -> Iterator[Block]:
    paired = [layer for layer in result.layers if layer.rank]
    if paired:
        yield table(_change(layer, exact=len(paired) < 8) for layer in paired)
    yield from _reasons("Left whole", {layer.name: layer.skipped for layer in result.layers})
    if paired:
        totals = {
            "weights": (result.weights_before, result.weights_after),
            "MACs": (result.macs_before or 0, result.macs_after or 0),
            "bytes": (result.bytes_before, result.bytes_after),
        }
        yield table(
            {"whole model": n, "before": a, "after": b, "remains %": 100 * b / a} for n, (a, b) in totals.items() if a
        )
    if result.held_out:
        yield f"Calibrated on {result.calibration_inputs:,} inputs. On {result.held_out.inputs:,} held out:"
        yield from _comparison(result.held_out)
    if result.measured:
        yield f"On {result.measured.inputs:,} inputs of --data that no rank was chosen on:"
        yield from _comparison(result.measured)
    yield from _reasons("Cannot be sampled", result.mcbn_skipped)
    if result.mcbn_layers:
        yield f"The means and variances of {counted(len(result.mcbn_layers), 'BatchNorm')} are inputs."
    yield f"Wrote {result.output}" + (f" and {result.ranks}." if result.ranks else ".")
    if paired:
        yield hint("check", result.output, "--against", result.model, "--data", "DATA")
    else:
        yield hint("record", result.output, "--data", "TRAINING_DATA")


def _change(layer: "LayerChange", exact: bool) -> dict[str, object]:
    """`exact` spells the weights out, for which a long table has no room."""
    count: Callable[[Any], str] = "{:,}".format if exact else short
    return {
        "layer": layer.name,
        "rank": layer.rank,
        "form": layer.form if len(layer.shape) > 2 else None,
        "weights": f"{count(layer.weights_before)} → {count(layer.weights_after)}",
        "macs": layer.macs_before and f"{short(layer.macs_before)} → {short(layer.macs_after)}",
        "relative_error": layer.relative_error,
    }


def _comparison(found: "Comparison") -> Iterator[Block]:
    ours = {"model": "rewritten"} | fields(found.accuracy, _ACCURACY) | fields(found.closeness, _CLOSENESS)
    source = fields(found.reference, _ACCURACY)
    yield table([ours, {"model": "source"} | source] if any(source.values()) else [ours])
    if found.loss:
        yield f"The drop is {found.loss}."


def _check(result: "lrx.CheckResult") -> Iterator[Block]:
    yield f"{counted(result.inputs, 'input')} on {result.device}:"
    rows = [{"model": result.model} | fields(result, f"{_ACCURACY} {_CLOSENESS}")]
    if result.reference and (result.top1, result.rmse) != (None, None):
        rows.append({"model": result.against} | fields(result.reference, _ACCURACY))
    yield table(rows)
    if result.drop is not None and result.drop_interval and result.drop_unit:
        yield f"The drop is {Drop(result.drop, *result.drop_interval, result.drop_unit)}."
    if result.max_drop is not None and result.drop is not None:
        if result.passed or result.drop > result.max_drop:
            yield f"{'Passed' if result.passed else 'FAILED'}: a drop of {result.max_drop:g} is allowed."
        else:
            yield f"FAILED: these inputs are too few to rule out a drop far above {result.max_drop:g}. Give more."
    if result.against and result.passed:
        yield hint("bench", result.model, "--against", result.against)


def _sweep(result: "lrx.SweepResult") -> Iterator[Block]:
    method = "calibrated" if result.calibrated else "plain SVD"
    yield f"{result.model}, {method}, {result.inputs:,} inputs on {result.device}:"
    closeness = "agreement kl" if result.dense.kl is not None else "relative_error"
    rows = [{"rank": "dense"} | fields(result.dense, f"weights model_weights {_ACCURACY}")]
    for row in result.rows:
        rows.append(
            fields(row, f"rank weights model_weights {_ACCURACY} {closeness}")
            | {"": None if row.shrinks else "no smaller"}
        )
    yield table(rows)
    yield from _reasons("Break-even", {name: f"rank {rank}" for name, rank in result.break_even.items()})
    yield hint("rewrite", result.model, "--rank", "K", *["--calib", "DATA"] * result.calibrated)


def _record(result: "lrx.RecordResult") -> Iterator[Block]:
    kind = "centred" if result.centred else "raw"
    draws = f"{counted(result.draws, f'{kind} draw')} of {counted(result.layers, 'BatchNorm')}"
    yield f"Wrote {result.output}: {draws}, from batches of {result.batch_size}."
    if result.holdout:
        temperature = f", temperature {result.temperature:.3f}" if result.temperature else ""
        fitted = {"observation noise": result.noise, "spread": result.spread}
        widths = "".join(f", {name} " + " ".join(f"{x:.4g}" for x in each[:8]) for name, each in fitted.items() if each)
        yield f"Fitted on the held-out data: rejection thresholds{temperature}{widths}."
    yield hint("sample", result.model, "--stats", result.output, "--data", "DATA")


def _sample(result: "lrx.SampleResult") -> Iterator[Block]:
    means = ", ".join(f"{name.replace('_', ' ')} {value:.4g}" for name, value in result.uncertainty.items())
    inputs = counted(result.inputs, "input")
    yield f"{inputs}, {result.passes} {result.method} passes on {result.device}. Mean {means}."
    if result.temperature is not None:
        yield f"Each pass's logits were divided by the temperature {result.temperature:.3f}."
    if result.quality:
        regression = result.task == "regression"
        unsampled = fields(result.quality[1], "rmse" if regression else "top1 nll pll")
        if len(result.curve) > 1:
            yield table(
                [{"passes": "unsampled"} | unsampled, *(fields(p, "passes top1 nll pll rmse") for p in result.curve)]
            )
        names = "rmse pll crps" if regression else "top1 nll brier ece crps aurc"
        covered = [{f"in {level}%": share for level, share in (each.coverage or {}).items()} for each in result.quality]
        yield table({"": q.name} | fields(q, names) | inside for q, inside in zip(result.quality, covered, strict=True))
    if result.ood:
        yield table(
            {"odd inputs, by": each.score.replace("_", " ")} | fields(each, "auroc fpr95") for each in result.ood
        )
    if result.threshold is not None:
        odd = "" if result.ood_rejected is None else f" and {result.ood_rejected:.1f}% of the odd inputs"
        yield f"The threshold {result.threshold:.4g} rejects {result.rejected:.1f}% of the data{odd}."
    if written := [str(path) for path in (result.output, result.csv) if path]:
        yield f"Wrote {' and '.join(written)}."
    else:
        yield Hint("Add -o OUT.npz or --csv OUT.csv to keep each input's result.")
    yield hint("bundle", result.model, "--stats", result.stats, *_bundle_options(result))


def _bundle_options(result: "lrx.SampleResult") -> Iterator[object]:
    """What makes a bundle give this result."""
    usual = {"method": ("shared", "independent"), "passes": (32,), "seed": (0,), "task": ("classification",)}
    for name in (*usual, "reject_rate", "reject_by", "holdout"):
        if (value := getattr(result, name)) not in usual.get(name, (None,)):
            yield from (f"--{name.replace('_', '-')}", value)


def _bundle(result: "lrx.BundleResult") -> Iterator[Block]:
    temperature = "" if result.temperature is None else f" at temperature {result.temperature:.3f}"
    yield f"Wrote {result.output}: {result.passes} {result.method} passes{temperature}, {short(result.bytes)}B."
    yield f"{'; '.join(result.inputs)} -> {', '.join(result.outputs)}"
    yield Hint("It needs nothing of lrx: load it in any ONNX Runtime, and feed it preprocessed inputs.")


def _bench(result: "lrx.BenchResult") -> Iterator[Block]:
    yield f"On {result.device}:"
    yield table(
        fields(each, "model batch_size p50_ms p90_ms p99_ms throughput speedup")
        | {"in 80% of rounds": each.speedup_range and "{:.2f} to {:.2f}".format(*each.speedup_range)}
        for each in result.timings
    )


def _reasons(title: str, reasons: Mapping[str, str | None]) -> Iterator[Block]:
    """One line for each reason, with the layers that it applies to."""
    groups = defaultdict(list)
    for name, reason in reasons.items():
        if reason:
            groups[reason].append(name)
    yield from (f"{title}: {', '.join(names)}: {reason}." for reason, names in groups.items())


_VIEWS: dict[str, Callable[[Any], Iterator[Block]]] = {
    "ExportResult": _export,
    "InspectResult": _inspect,
    "RewriteResult": _rewrite,
    "CheckResult": _check,
    "SweepResult": _sweep,
    "RecordResult": _record,
    "SampleResult": _sample,
    "BundleResult": _bundle,
    "BenchResult": _bench,
}
