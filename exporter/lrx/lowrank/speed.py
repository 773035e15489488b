"""Whether a pair really runs faster than its layer on this device: fewer MACs in two kernels need not."""

from dataclasses import dataclass, field

import numpy as np

from lrx.evaluate.timing import time_in_turns
from lrx.graph.extraction import extract
from lrx.graph.layers import Layer
from lrx.graph.model import Model
from lrx.lowrank.costs import Footprint, Pair, sides
from lrx.lowrank.svd import as_kernels
from lrx.passes.pairs import Factors, replace_layers
from lrx.runtime.devices import Device
from lrx.runtime.session import Session


@dataclass(frozen=True)
class Stopwatch:
    model: Model
    footprints: dict[str, Footprint]
    device: Device
    _verdicts: dict[tuple[object, ...], bool] = field(default_factory=dict)

    def slower(self, layer: Layer, pair: Pair) -> bool:
        """Layers of one shape share a verdict."""
        key = (layer.op, layer.shape, self.footprints[layer.name], pair)
        if key not in self._verdicts:
            whole, paired = self._race(layer, pair)
            self._verdicts[key] = paired > whole
        return self._verdicts[key]

    def _race(self, layer: Layer, pair: Pair) -> tuple[float, float]:
        assert layer.weight is not None
        feeds = {layer.input: np.ones(self.footprints[layer.name].input, layer.weight.dtype)}
        alone = extract(self.model, [layer.output], feeds)
        m, n = sides(layer, pair.form)
        kernels = as_kernels(layer, pair.form, np.full((pair.rank, n), 1 / n), np.full((m, pair.rank), 1 / pair.rank))
        models = (alone, replace_layers(alone, [Factors(layer, kernels, pair.form)]))
        runs = [Session(each, self.device).staged(feeds) for each in models]  # on a GPU, copies would drown the gap
        whole, paired = time_in_turns(runs, seconds=0.05, runs=10).min(axis=1)  # other load only ever adds time
        return whole, paired
