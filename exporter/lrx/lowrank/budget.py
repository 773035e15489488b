"""From a budget of weights, multiply-accumulates or time to the rank of each layer."""

from collections.abc import Sequence
from dataclasses import dataclass

from lrx.core.detectors import LISTED_OUTPUTS
from lrx.core.errors import LrxError
from lrx.evaluate.detectors import detector_outputs
from lrx.evaluate.shapes import example_feeds
from lrx.graph.extraction import Segments
from lrx.graph.layers import Layer, find_layers
from lrx.lowrank import costs
from lrx.lowrank.allocate import Ceilings, Cost, allocate
from lrx.lowrank.costs import Pair
from lrx.lowrank.job import PairingJob
from lrx.lowrank.plan import RankPlan
from lrx.lowrank.sensitivity import Sensitivity
from lrx.lowrank.speed import AsDeployed, Stopwatch
from lrx.passes.pairs import Form
from lrx.runtime.context import Context


@dataclass(frozen=True)
class Budget:
    """One measure of a model's cost, of which some fraction is to remain."""

    flag: str
    unit: str
    total: float
    cost: Cost
    reserve: float = 0  # what fitting may add
    stopwatch: Stopwatch | None = None  # if given, no pair is chosen that runs slower than its layer


def weight_budget(job: PairingJob) -> Budget:
    def cost(layers: Sequence[Layer], pair: Pair | None) -> float:
        return costs.weights(layers[0], pair)

    new_biases = sum(layer.shape[0] for layer in job.layers if layer.bias is not None and not layer.bias.any())
    return Budget("--params", "weights", job.model.weight_count, cost, new_biases)


def mac_budget(job: PairingJob, as_deployed: AsDeployed | None, context: Context) -> Budget:
    every = [layer for layer in find_layers(job.model) if layer.shape]
    stopwatch = _stopwatch(job, every, as_deployed, context)

    def cost(layers: Sequence[Layer], pair: Pair | None) -> float:
        return sum(costs.macs(layer, stopwatch.footprints[layer.name], pair) for layer in layers)

    return Budget("--macs", "multiply-accumulates", cost(every, None), cost, stopwatch=stopwatch)


def time_budget(job: PairingJob, as_deployed: AsDeployed | None, context: Context) -> Budget:
    """The measured time of the layers that can be paired."""
    pairable = [layer for layer in job.layers if not layer.skip_reason]
    stopwatch = _stopwatch(job, pairable, as_deployed, context)

    def cost(layers: Sequence[Layer], pair: Pair | None) -> float:
        return sum(stopwatch.seconds(layer, pair) for layer in layers)

    total = sum(cost([layer], None) for layer in context.progress.track(pairable, "Timing the layers"))
    return Budget("--max-drop", "layers' time", total, cost)


def _stopwatch(job: PairingJob, layers: Sequence[Layer], as_deployed: AsDeployed | None, context: Context) -> Stopwatch:
    feeds = example_feeds(job.model, context.batch_size)
    if job.calibration and detector_outputs(job.model) == LISTED_OUTPUTS:  # on noise, its heads may get no boxes
        feeds = job.calibration.batches[0]
    footprints = costs.footprints(job.model, layers, feeds)
    return Stopwatch(Segments(job.model), footprints, context.device, as_deployed)


def predicted_error(sensitivity: Sensitivity, plan: RankPlan) -> float:
    """At the model's output, if the layers' errors simply add up."""
    chosen = ((weight, plan.pairs.get(weight.layers[0].name)) for weight in sensitivity.weights)
    return sum(float(weight.output_error[pair.form][pair.rank]) for weight, pair in chosen if pair)


def least_fraction(budget: Budget, sensitivity: Sensitivity, ceilings: Ceilings | None = None) -> float:
    """The smallest fraction of the budget that pairs can reach."""
    _, saved = allocate(sensitivity.weights, budget.cost, budget.total, ceilings or {})
    return 1 - (saved - budget.reserve) / budget.total


def plan_within(budget: Budget, sensitivity: Sensitivity, fraction: float) -> RankPlan:
    layers = {layer.name: layer for weight in sensitivity.weights for layer in weight.layers}
    leaders = [weight.layers[0].name for weight in sensitivity.weights]
    saving = (1 - fraction) * budget.total + budget.reserve
    ceilings: dict[tuple[str, Form], int] = {}
    while True:
        pairs, saved = allocate(sensitivity.weights, budget.cost, saving, ceilings)
        if saved < saving:
            raise _out_of_reach(budget, sensitivity, fraction, ceilings)
        timed = [name for name in leaders if name in pairs] if budget.stopwatch else []
        slower = [name for name in timed if budget.stopwatch and budget.stopwatch.slower(layers[name], pairs[name])]
        if not slower:
            whole = {name: _why_whole(name, ceilings) for name in layers if name not in pairs}
            return RankPlan(pairs, sensitivity.skipped | whole)
        ceilings |= {(name, pairs[name].form): pairs[name].rank for name in slower}


def _out_of_reach(budget: Budget, sensitivity: Sensitivity, fraction: float, ceilings: Ceilings) -> LrxError:
    timed = budget.stopwatch if ceilings else None
    slow = f", with pairs that are no slower than their layers on {timed.device}," if timed else ""
    way = ", or add --device cpu if the model is to run on one" if timed and timed.device.accelerated else ""
    return LrxError(
        f"{budget.flag} {fraction:g}: the least that these layers can reach{slow} is "
        f"{least_fraction(budget, sensitivity, ceilings) + 5e-4:.3f}. Ask for more{way}."
    )


def _why_whole(name: str, ceilings: Ceilings) -> str:
    if any((name, form) in ceilings for form in Form):
        return "its pair ran slower than the layer"
    return "the budget is met with less error elsewhere"
