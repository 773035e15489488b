"""Calibration data moved through a model one layer at a time, so that fitting every layer costs a few passes in all."""

import math
from collections.abc import Callable, Iterator, Sequence

from lrx.core.tensors import Feeds
from lrx.evaluate.shapes import measure_shapes
from lrx.graph.constants import dependents
from lrx.graph.draft import Draft
from lrx.graph.model import Model
from lrx.graph.parts import extract, frontier
from lrx.runtime.devices import Device
from lrx.runtime.session import Session


class Walk:
    """Holds, for each batch, just the tensors that are needed to go on.

    `stops` are tensors in running order. Whatever lies before a stop must stay as it is once the walk has passed it;
    what lies after may change from step to step.
    """

    def __init__(self, model: Model, stops: Sequence[str], batches: Sequence[Feeds], device: Device) -> None:
        draft = Draft(model)
        varying = dependents(draft, draft.graph.inputs)
        self._frontiers = [frontier(draft, stops[: index + 1], varying) for index in range(len(stops))]
        self._batches, self._device = batches, device
        self.states: list[Feeds] = []
        (shapes,) = measure_shapes(model, (name for names in self._frontiers for name in names), batches[0])
        # The bytes that one batch holds at each stop.
        self.sizes = [4 * sum(math.prod(shapes[name]) for name in names) for names in self._frontiers]

    def step(self, model: Model, index: int, count: int, wanted: Sequence[str]) -> Iterator[Feeds]:
        """Take the first `count` batches to stop `index`, and yield the `wanted` tensors of each.

        A batch that has not walked before joins from the model's inputs.
        """
        kept = self._frontiers[index]
        walking = len(self.states)
        self.states += self._batches[walking:count]
        for group in (range(walking), range(walking, count)):
            run = self.runner(model, [*kept, *wanted], self.states[group[0]]) if group else None
            for place in group:
                assert run is not None
                tensors = run(self.states[place])
                self.states[place] = {name: tensors[name] for name in kept}
                yield tensors

    def runner(self, model: Model, outputs: Sequence[str], like: Feeds) -> Callable[[Feeds], Feeds]:
        """A function from a state such as `like` to that state with `outputs` added."""
        missing = [name for name in outputs if name not in like]
        if not missing:
            return lambda state: state
        session = Session(extract(model, missing, like), self._device)
        return lambda state: state | session.run(state)
