"""Ranks under a budget: keep taking the step that saves the most for the harm it does."""

import heapq
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from lrx.graph.layers import Layer
from lrx.lowrank.costs import Pair, sides
from lrx.lowrank.survey import Surveyed
from lrx.passes.pairs import Form

Cost = Callable[[Layer, Pair | None], float]
Ceilings = Mapping[tuple[str, Form], int]


@dataclass(frozen=True)
class _Option:
    pair: Pair | None
    cost: float
    harm: float


def rank_step(layer: Layer) -> int:
    """ONNX Runtime's CPU convolutions work on blocks of 16 channels (8 without AVX-512), and tensor cores on 8."""
    narrow = min(sides(layer))
    return 16 if narrow >= 64 else 8 if narrow >= 32 else 4 if narrow >= 16 else 1


def allocate(
    surveyed: Sequence[Surveyed], cost: Cost, saving: float, ceilings: Ceilings
) -> tuple[dict[str, Pair], float]:
    """The pairs that save at least `saving` with the least harm, and what they save: less if it cannot be done.

    `ceilings` holds ranks that a layer's form must stay below.
    """
    menus = [_menu(each, cost, ceilings) for each in surveyed]
    hulls = [_hull(menu) for menu in menus]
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
    while refund := _best_refund(menus, chosen, saved - saving):  # the last step saved more than was asked
        index, option = refund
        saved -= option.cost - chosen[index].cost
        chosen[index] = option
    return {each.layer.name: option.pair for each, option in zip(surveyed, chosen, strict=True) if option.pair}, saved


def _best_refund(menus: list[list[_Option]], chosen: list[_Option], spare: float) -> tuple[int, _Option] | None:
    """The one change of option that costs at most `spare` and undoes the most harm."""
    affordable = [
        (index, option)
        for index, menu in enumerate(menus)
        for option in menu
        if option.cost - chosen[index].cost <= spare and option.harm < chosen[index].harm
    ]
    return max(affordable, key=lambda each: chosen[each[0]].harm - each[1].harm, default=None)


def _menu(surveyed: Surveyed, cost: Cost, ceilings: Ceilings) -> list[_Option]:
    """The layer left whole, then every cheaper pair, dearest first."""
    layer, step = surveyed.layer, rank_step(surveyed.layer)
    whole = _Option(None, cost(layer, None), 0.0)
    options = [
        _Option(Pair(rank, form), cost(layer, Pair(rank, form)), float(harm[rank]))
        for form, harm in surveyed.harm.items()
        for rank in range(step, min(len(harm), ceilings.get((layer.name, form), len(harm))), step)
        if rank * sum(sides(layer, form)) < layer.size
    ]
    return [whole, *sorted((o for o in options if o.cost < whole.cost), key=lambda o: (-o.cost, o.harm))]


def _hull(menu: list[_Option]) -> list[_Option]:
    """The options along which each further saving has a higher price."""
    hull = menu[:1]
    for option in menu[1:]:
        if option.cost < hull[-1].cost:
            while len(hull) > 1 and _price(hull[-2], option) <= _price(hull[-2], hull[-1]):
                hull.pop()
            hull.append(option)
    return hull


def _price(old: _Option, new: _Option) -> float:
    return (new.harm - old.harm) / (old.cost - new.cost)
