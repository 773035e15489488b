"""How long a layer and its pairs take on this device: fewer MACs in two kernels need not be faster."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from lrx.core.tensors import Feeds
from lrx.evaluate.timing import time_in_turns
from lrx.graph.extraction import Segments
from lrx.graph.layers import Layer
from lrx.graph.model import Model
from lrx.lowrank.costs import Footprint, Pair, break_even, rank_step, sides
from lrx.lowrank.svd import as_kernels
from lrx.passes.pairs import Factors, Form, replace_layers
from lrx.runtime.devices import Device
from lrx.runtime.session import Session

# From a layer, a model that holds just that layer or its pair, and its feeds, to that model as it will finally run.
AsDeployed = Callable[[Layer, Model, Feeds], Model]

_TIMED_SHARES = (0.2, 0.45, 0.7)  # of the break-even rank


@dataclass(frozen=True)
class Stopwatch:
    """Layers of one shape share their timings."""

    segments: Segments
    footprints: dict[str, Footprint]
    device: Device
    as_deployed: AsDeployed | None = None
    _timings: dict[tuple[object, ...], tuple[float, float]] = field(default_factory=dict)

    def slower(self, layer: Layer, pair: Pair) -> bool:
        whole, paired = self._timed(layer, pair)
        return paired > whole

    def seconds(self, layer: Layer, pair: Pair | None) -> float:
        """For one batch. A pair's time is read off the straight line through those of a few ranks."""
        ranks = self._timed_ranks(layer, Form.CHANNEL)
        whole = min(self._timed(layer, Pair(rank))[0] for rank in ranks)
        if pair is None:
            return whole
        ranks = self._timed_ranks(layer, pair.form)
        ratios = [paired / alone for alone, paired in (self._timed(layer, Pair(rank, pair.form)) for rank in ranks)]
        slope = max(np.polyfit(ranks, ratios, 1)[0], 0) if len(ranks) > 1 else ratios[0] / ranks[0]
        return float(whole * (np.mean(ratios) + slope * (pair.rank - np.mean(ranks))))

    def _timed_ranks(self, layer: Layer, form: Form) -> list[int]:
        step = rank_step(layer)
        return sorted({max(round(share * break_even(layer, form) / step), 1) * step for share in _TIMED_SHARES})

    def _timed(self, layer: Layer, pair: Pair) -> tuple[float, float]:
        key = (layer.op, layer.shape, self.footprints[layer.name], pair)
        if key not in self._timings:
            self._timings[key] = self._race(layer, pair)
        return self._timings[key]

    def _race(self, layer: Layer, pair: Pair) -> tuple[float, float]:
        """The seconds that the layer and the pair take."""
        assert layer.weight is not None
        feeds = {layer.input: np.ones(self.footprints[layer.name].input, layer.weight.dtype)}
        alone = self.segments.part([layer.output], feeds)
        m, n = sides(layer, pair.form)
        kernels = as_kernels(layer, pair.form, np.full((pair.rank, n), 1 / n), np.full((m, pair.rank), 1 / pair.rank))
        models = [alone, replace_layers(alone, [Factors(layer, kernels, pair.form)])]
        if self.as_deployed:
            models = [self.as_deployed(layer, each, feeds) for each in models]
        runs = [Session(each, self.device).staged(feeds) for each in models]  # on a GPU, copies would drown the gap
        whole, paired = time_in_turns(runs, seconds=0.05, runs=10).min(axis=1)  # other load only ever adds time
        return whole, paired
