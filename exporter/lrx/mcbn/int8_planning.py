"""Choosing the layers that compute in int8 during the passes, and their ranges. Only `record` has the data for it."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from lrx.core.tensors import Array, Feeds
from lrx.data.dataset import Dataset
from lrx.evaluate.eval_model import EvalModel, best_batch_size
from lrx.graph.constants import dependents
from lrx.graph.editor import GraphEditor
from lrx.graph.layers import Layer, Norm, find_layers
from lrx.graph.model import Model
from lrx.mcbn.bank import Bank
from lrx.mcbn.batch_layout import try_free_batch
from lrx.mcbn.templates import Int8Plan, float_template, folded, int8_template
from lrx.passes.qdq_activations import place_quantisation
from lrx.passes.qdq_weights import OPSET
from lrx.passes.unrolling import DrawTemplate
from lrx.precision.eligibility import bias_is_fusable, fit_skip_reason, gives_an_output
from lrx.precision.ranges import best_ranges, measure_extremes
from lrx.precision.sensitivity import rounding_errors
from lrx.precision.speed import faster_in_int8
from lrx.runtime.context import Context
from lrx.runtime.devices import CPU
from lrx.runtime.session import Session

_INPUTS = 300
_PER_DRAW = 2  # inputs that are run under each draw in turn
_TRIAL_DRAWS = 4
_MEAN_BATCHES = 32
_TRIAL_SHARE = 1 / 6  # of the inputs, kept apart to measure the error
_FEWEST_MACS = 2**17  # for one input; a smaller pass spends its time between the layers
# Squared errors, as shares of the output's variance.
_TOLERANCE = 0.03
_LAYER_TOLERANCE = 0.002

_NO_FASTER = Int8Plan(skip_reason="int8 is no faster for this model on the CPU that recorded it")
_HARMFUL = Int8Plan(skip_reason="int8 would change this model's output too much")


def plan_int8(eval_model: EvalModel, bank: Bank, data: Dataset, macs: float, context: Context) -> Int8Plan:
    """int8 is for CPUs, so it is timed and tried on the CPU. `macs` is about what one pass costs for one input."""
    if macs < _FEWEST_MACS:
        return Int8Plan(skip_reason="this model is too small to gain from int8")
    model = try_free_batch(eval_model.head_only())
    if model is None or model.opset < OPSET:
        return Int8Plan(skip_reason=f"int8 passes need a model with a free batch size and opset {OPSET} or later")
    context = replace(context, device=CPU, batch_size=best_batch_size(model, CPU))
    batches = [batch.inputs for batch in data.shuffled(_INPUTS, _PER_DRAW, context.rng())]
    trial = batches[: max(round(_TRIAL_SHARE * len(batches)), 1)]
    ranged = batches[len(trial) :] or trial

    plan = _plan(model, bank, _candidates(model, eval_model.model, bank.norms), ranged, context)
    if not plan.layers or _error(model, bank, plan, trial) <= _TOLERANCE:
        return plan
    plan = _plan(model, bank, _insensitive(model, plan, trial[:_TRIAL_DRAWS], context), ranged, context)
    return plan if plan.layers and _error(model, bank, plan, trial) <= _TOLERANCE else _HARMFUL


def _candidates(model: Model, whole: Model, norms: Sequence[Norm]) -> list[str]:
    """The outputs of the layers that run in every pass and can be rounded. `whole` has the model's own outputs."""
    editor = GraphEditor(model)
    sampled = dependents(editor, [editor.tensor(norm.output) for norm in norms])
    normalised = {norm.input for norm in norms}
    layers = [x for x in find_layers(model) if x.input in sampled or (x.op == "Conv" and x.output in normalised)]
    last = gives_an_output(whole, layers)
    return [layer.output for layer in layers if not fit_skip_reason(layer) and layer.name not in last]


def _plan(
    model: Model, bank: Bank, candidates: Collection[str], batches: Sequence[Feeds], context: Context
) -> Int8Plan:
    """For those of the `candidates` that are faster in int8."""
    merged, by_output = folded(model, candidates)
    layers = faster_in_int8(merged, list(by_output.values()), context)
    if not layers:
        return _NO_FASTER
    tensors = list(place_quantisation(merged, layers).sources.values())
    # Values vary more under the draws than under the running statistics, and clipping them would hide uncertainty.
    template = float_template(model, bank)
    feeds = [batch | template.of_draw(number % len(bank)) for number, batch in enumerate(batches)]
    ranges = best_ranges(measure_extremes(template.model, tensors, layers, feeds, context), tensors)
    outputs = tuple(output for output, layer in by_output.items() if layer in layers)
    means = dict(zip(outputs, _input_means(merged, layers, batches[:_MEAN_BATCHES]), strict=True))
    return Int8Plan(outputs, ranges, sorted(bias_is_fusable(merged, layers, batches[0])), means)


def _input_means(model: Model, layers: Sequence[Layer], batches: Sequence[Feeds]) -> list[Array]:
    """[channels] for each layer."""
    editor = GraphEditor(model)
    editor.graph.outputs = []
    for layer in layers:
        shape = [1, -1, layer.shape[1]] if layer.linear else [0, 0, -1]
        x = editor.op("Reshape", editor.tensor(layer.input), shape)
        editor.graph.outputs.append(editor.along("ReduceMean", x, [0, 1 if layer.linear else 2], keepdims=0))
    session = Session(editor.finish(prune=True))
    return [np.mean(means, axis=0) for means in zip(*(session.run(batch).values() for batch in batches), strict=True)]


def _insensitive(model: Model, plan: Int8Plan, batches: Sequence[Feeds], context: Context) -> list[str]:
    merged, by_output = folded(model, plan.layers)
    errors = rounding_errors(merged, list(by_output.values()), plan.ranges, batches, context)
    return [output for output, layer in by_output.items() if errors[layer.name] <= _LAYER_TOLERANCE]


def _error(model: Model, bank: Bank, plan: Int8Plan, batches: Sequence[Feeds]) -> float:
    """That of int8 passes beside float ones under a few draws, as a share of the output's variance."""
    bank = bank.take(np.arange(min(_TRIAL_DRAWS, len(bank), len(batches))))

    def outputs(template: DrawTemplate) -> Array:
        parts = []
        for draw, version in template.models(range(len(bank))):
            session = Session(version)
            parts += [_by_position(*session.run(batch).values()) for batch in batches[draw :: len(bank)]]
        return np.concatenate(parts)

    exact = outputs(float_template(model, bank))
    rounded = outputs(int8_template(model, bank, plan))
    return float(np.mean(np.square(rounded - exact)) / (exact.var(axis=0).mean() or 1.0))


def _by_position(output: Array) -> Array:
    """[rows, channels], so that outputs of different sizes can be joined."""
    return np.moveaxis(output, 1, -1).reshape(-1, output.shape[1]).astype(np.float64)
