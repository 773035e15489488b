"""Calibration batches moved through a model one layer at a time, so that visiting every layer costs few passes."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from lrx.core.tensors import Feeds
from lrx.evaluate.shapes import measure_shapes
from lrx.graph.extraction import Segments
from lrx.graph.layers import Layer
from lrx.graph.model import Model
from lrx.runtime.devices import Device
from lrx.runtime.session import Session

Edit = Callable[[Model], Model]
Runner = Callable[[Feeds], Feeds]


class ActivationCache:
    """Holds, for each batch, just the tensors that are needed to go on from the present stop.

    `stops` are tensors in running order. `edit` is applied to each part of the model before it runs, which lets a
    caller replace the layers that it has already visited.
    """

    def __init__(
        self, model: Model, stops: Sequence[str], batches: Sequence[Feeds], device: Device, edit: Edit | None = None
    ) -> None:
        self.segments = Segments(model)
        self.states: list[Feeds] = []
        self._frontiers = self.segments.frontiers([[stop] for stop in stops])
        self.batches = batches
        self._device = device
        self._edit = edit
        (shapes,) = measure_shapes(model, (name for names in self._frontiers for name in names), batches[0])
        self.batch_bytes = [4 * sum(math.prod(shapes[name]) for name in names) for names in self._frontiers]

    def advance(self, index: int, count: int, wanted: Sequence[str]) -> Iterator[Feeds]:
        """Take the first `count` batches to stop `index`, and yield the `wanted` tensors of each.

        A batch that has not been here before joins from the model's inputs.
        """
        kept = self._frontiers[index]
        present = len(self.states)
        self.states += self.batches[present:count]
        for group in filter(None, (range(present), range(present, count))):
            run = self.runner([*kept, *wanted], self.states[group[0]])
            for place in group:
                tensors = run(self.states[place])
                self.states[place] = {name: tensors[name] for name in kept}
                yield tensors

    def runner(self, outputs: Sequence[str], like: Feeds) -> Runner:
        """A function from a state such as `like` to that state with `outputs` added."""
        missing = [name for name in outputs if name not in like]
        if not missing:
            return lambda state: state
        part = self.segments.part(missing, like)
        session = Session(self._edit(part) if self._edit else part, self._device)
        return lambda state: state | session.run(state)


def stops_after(layers: Sequence[Layer]) -> list[str]:
    """Stops for a cache that gives each layer's output on its way to the next one's input, and so runs it only once."""
    return [layer.input for layer in (*layers[1:], *layers[-1:])]


def batch_counts(caches: Sequence[ActivationCache], memory: int) -> list[int]:
    """How many batches the `caches` can hold in `memory` bytes at each stop. More join where activations stay small."""
    available = len(caches[0].batches)
    sizes = [sum(each) for each in zip(*(cache.batch_bytes for cache in caches), strict=True)]
    counts = []
    count = 1
    for peak in list(accumulate(reversed(sizes), max))[::-1]:
        room = min(memory // max(peak, 1), available)
        if room >= min(1.3 * count, available):  # joining costs a session for the model so far
            count = room
        counts.append(count)
    return counts
