"""Data-aware factors: each layer in turn is fitted from the compressed model's inputs to the dense model's outputs.

So every layer, whole or paired, also takes back what it can of the error made before it. Ahead of a residual sum,
the goal is the dense sum less the compressed shortcut, which lets a block repair its shortcut too.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from lrx.algebra.matrices import Matrix, namespace
from lrx.algebra.placement import Algebra, algebra_for, fitting_work
from lrx.calibration.activations import ActivationCache, batch_counts, stops_after
from lrx.calibration.row_sample import RowSample, sample_rows
from lrx.core.tensors import Array, Feeds
from lrx.graph.constants import dependents
from lrx.graph.editor import GraphEditor
from lrx.graph.epilogue import Epilogue, epilogues
from lrx.graph.layers import Layer
from lrx.graph.model import Model
from lrx.lowrank.costs import Pair, taps
from lrx.lowrank.importance import channel_importance
from lrx.lowrank.job import PairingJob
from lrx.lowrank.metric import Solution
from lrx.lowrank.solve import Regression, SolverOptions, rectified_error, solve
from lrx.lowrank.svd import as_kernels, as_matrix
from lrx.passes.pairs import Factors, Form, OutputChange, replace_layers
from lrx.runtime.context import Context

_MEMORY = 1_300_000_000  # bytes of activations held between layers, for the two models together
_MEASURED_ROWS = 8192


def refit(
    job: PairingJob, layers: Sequence[Layer], pairs: Mapping[str, Pair], settled: Sequence[Factors], context: Context
) -> tuple[list[Factors], dict[str, float]]:
    """Pair the `layers` named in `pairs`, and refit those that come after a pair. `settled` pairs are made already.

    Returns the new factors, and each fitted layer's relative error on the calibration rows.
    """
    assert job.calibration is not None
    editor = GraphEditor(job.model)
    disturbed = dependents(editor, [editor.tensor(layer.output) for layer in job.layers if layer.name in pairs])
    fitted = [layer for layer in layers if layer.output in disturbed]
    done = {factors.layer.output: factors for factors in settled}
    errors: dict[str, float] = {}
    if not fitted:
        return [], errors

    def with_pairs(part: Model) -> Model:
        inside = [done[node.output[0]] for node in part.proto.graph.node if node.output[0] in done]
        return replace_layers(part, inside) if inside else part

    stops = [layer.input for layer in fitted]
    dense = ActivationCache(job.model, stops_after(fitted), job.calibration.batches, context.device)
    compressed = ActivationCache(job.model, stops, job.calibration.batches, context.device, with_pairs)
    counts = batch_counts([dense, compressed], _MEMORY)
    after = epilogues(job.model, fitted)
    importance = channel_importance(job.model, fitted)
    algebra = algebra_for(context, fitting_work(fitted))
    rng = context.rng()
    for index, layer in enumerate(context.progress.track(fitted, "Fitting layers")):
        epilogue = after[index]
        shortcut = [epilogue.shortcut] if epilogue.shortcut else []
        exact = dense.advance(index, counts[index], [layer.output, epilogue.end, *shortcut])
        approximate = compressed.advance(index, counts[index], [layer.input, *shortcut])
        examples = _examples(layer, epilogue, exact, approximate)
        # The first layer has no earlier error to learn, so it cannot overfit.
        apart = min(job.calibration.validation, counts[index] // 4) if index else 0
        share = job.first_token_shares.get(layer.name, 0.0)
        validation = sample_rows(layer, islice(examples, apart), apart, share, rng, effort=0.15) if apart else None
        rows = sample_rows(layer, examples, counts[index] - apart, share, rng)
        done[layer.output], errors[layer.name] = _fit(
            layer, epilogue, importance[index], rows, validation, pairs.get(layer.name), job.solver, algebra
        )
        del rows, validation
    return [done[layer.output] for layer in fitted], errors


def _examples(
    layer: Layer, epilogue: Epilogue, exact: Iterator[Feeds], approximate: Iterator[Feeds]
) -> Iterator[tuple[Array, Feeds]]:
    """For each batch, the layer's input in the compressed model, and what its output is measured against."""
    for dense, compressed in zip(exact, approximate, strict=True):
        outputs = {"output": dense[layer.output]}
        shape = outputs["output"].shape
        if dense[epilogue.end].shape == shape:  # a sum that broadcasts is no residual
            if epilogue.rectified:
                outputs["rectifier input"] = dense[epilogue.end]
            if epilogue.shortcut and dense[epilogue.shortcut].shape == shape:
                outputs["shortcut error"] = dense[epilogue.shortcut] - compressed[epilogue.shortcut]
        yield compressed[layer.input], outputs


def _fit(
    layer: Layer,
    epilogue: Epilogue,
    importance: Array,
    rows: RowSample,
    validation: RowSample | None,
    pair: Pair | None,
    options: SolverOptions,
    algebra: Algebra,
) -> tuple[Factors, float]:
    assert layer.bias is not None
    scale = epilogue.channel_weights
    alpha = layer.attrs.get("alpha", 1.0) or 1.0
    form = pair.form if pair else Form.CHANNEL
    some = np.random.default_rng(0).permutation(len(rows.x))[:_MEASURED_ROWS]
    old_mean = rows.outputs["output"].mean(axis=0, dtype=np.float64)
    old_var = rows.outputs["output"][some].var(axis=0)
    unseen = None
    if validation:
        unseen = (validation.x + (validation.mean - rows.mean).astype(np.float32), _wanted(validation, epilogue))
    problem = Regression(
        prior=as_matrix(layer) * (alpha * scale)[:, None],
        x=rows.x,
        effective_rows=rows.effective_rows,
        y=_wanted(rows, epilogue),
        gate=rows.outputs.get("rectifier input"),
        validation=unseen,
        importance=importance,
    )
    found, new_var, error = algebra.run(_solved, problem, pair.rank if pair else None, taps(layer, form), options, some)

    undo = np.repeat(alpha * scale, taps(layer, form))[:, None]
    halves = (found.first / undo,) if found.second is None else _balanced(found.first, found.second / undo)
    mean = found.matrix / scale[:, None] @ rows.mean + layer.bias
    drift = OutputChange(mean - old_mean, old_var, new_var / scale**2)
    precision = np.float64 if layer.kernel.dtype == np.float64 else np.float32  # they are held until all are fitted
    kernels = as_kernels(layer, form, *(half.astype(precision) for half in halves))
    return Factors(layer, kernels, form, found.bias / scale - mean, drift), error


def _solved(
    problem: Regression, rank: int | None, taps: int, options: SolverOptions, some: Matrix
) -> tuple[Solution, Matrix, float]:
    """The solution, and on `some` of the rows its outputs' variances and its relative error."""
    found = solve(problem, rank, taps, options)
    predicted = found.predict(problem.x[some])
    gate = None if problem.gate is None else problem.gate[some]
    variances = namespace(predicted).var(predicted, axis=0, correction=0)
    return found, variances, _relative_error(predicted, problem.y[some], gate)


def _wanted(rows: RowSample, epilogue: Epilogue) -> Array:
    """The dense output in the epilogue's scale, with the shortcut's error added. It overwrites `rows.outputs`."""
    scale = epilogue.channel_weights
    wanted = rows.outputs["output"]
    wanted *= scale.astype(np.float32)
    if (error := rows.outputs.pop("shortcut error", None)) is not None:
        error *= scale == epilogue.scale  # a channel that is scaled to nothing cannot repair the shortcut
        wanted += error
    return wanted


def _balanced(first: Array, second: Array) -> tuple[Array, Array]:
    """Give the second half columns of unit length, as plain SVD does, so that neither half strains float16."""
    lengths = np.linalg.norm(second, axis=0)
    lengths[lengths == 0] = 1
    return first * lengths[:, None], second / lengths


def _relative_error(predicted: Matrix, wanted: Matrix, gate: Matrix | None) -> float:
    norm = namespace(predicted).linalg.norm
    error = predicted - wanted
    if gate is not None:
        wanted = gate.clip(min=0)
        error = rectified_error(error, gate)
    return float(norm(error) / (norm(wanted) or 1.0))
