"""Ranks under a budget: keep taking the step that saves the most for the output error that it adds."""

import heapq
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from lrx.graph.layers import Layer
from lrx.lowrank.costs import Pair, rank_step, sides
from lrx.lowrank.sensitivity import WeightSensitivity
from lrx.passes.pairs import Form

Cost = Callable[[Sequence[Layer], Pair | None], float]  # of the layers that share one weight
Ceilings = Mapping[tuple[str, Form], int]  # by layer name and form: a rank to stay below


@dataclass(frozen=True)
class _Option:
    pair: Pair | None
    cost: float
    output_error: float


def allocate(
    weights: Sequence[WeightSensitivity], cost: Cost, saving: float, ceilings: Ceilings
) -> tuple[dict[str, Pair], float]:
    """The pairs that save at least `saving` with the least error, and what they save: less if it cannot be done."""
    options = [_options(each, cost, ceilings) for each in weights]
    hulls = [_convex_hull(each) for each in options]
    chosen = [hull[0] for hull in hulls]
    steps = [
        [(_price(hull[i - 1], hull[i]), index, i) for i in range(1, len(hull))] for index, hull in enumerate(hulls)
    ]
    saved = 0.0
    for _, index, place in heapq.merge(*steps):
        if saved >= saving:
            break
        saved += chosen[index].cost - hulls[index][place].cost
        chosen[index] = hulls[index][place]
    while refund := _best_refund(options, chosen, saved - saving):  # the last step saved more than was asked
        index, option = refund
        saved -= option.cost - chosen[index].cost
        chosen[index] = option
    picks = zip(weights, chosen, strict=True)
    return {layer.name: option.pair for each, option in picks for layer in each.layers if option.pair}, saved


def _best_refund(options: list[list[_Option]], chosen: list[_Option], spare: float) -> tuple[int, _Option] | None:
    """The one change of option that costs at most `spare` and undoes the most error."""
    affordable = [
        (index, option)
        for index, each in enumerate(options)
        for option in each
        if option.cost - chosen[index].cost <= spare and option.output_error < chosen[index].output_error
    ]
    return max(affordable, key=lambda each: chosen[each[0]].output_error - each[1].output_error, default=None)


def _options(weight: WeightSensitivity, cost: Cost, ceilings: Ceilings) -> list[_Option]:
    """The weight left whole, then every cheaper pair, dearest first."""
    layer = weight.layers[0]
    step = rank_step(layer)
    whole = _Option(None, cost(weight.layers, None), 0.0)
    pairs = [
        _Option(Pair(rank, form), cost(weight.layers, Pair(rank, form)), float(errors[rank]))
        for form, errors in weight.output_error.items()
        for rank in range(step, min(len(errors), ceilings.get((layer.name, form), len(errors))), step)
        if rank * sum(sides(layer, form)) < layer.size
    ]
    cheaper = [option for option in pairs if option.cost < whole.cost]
    return [whole, *sorted(cheaper, key=lambda option: (-option.cost, option.output_error))]


def _convex_hull(options: list[_Option]) -> list[_Option]:
    """The options along which each further saving has a higher price."""
    hull = options[:1]
    for option in options[1:]:
        if option.cost < hull[-1].cost:
            while len(hull) > 1 and _price(hull[-2], option) <= _price(hull[-2], hull[-1]):
                hull.pop()
            hull.append(option)
    return hull


def _price(old: _Option, new: _Option) -> float:
    return (new.output_error - old.output_error) / (old.cost - new.cost)
