"""What `check`, `sweep` and `rewrite` ask of a task. The defaults suit an output that has no known meaning."""

import math

import numpy as np
import onnx_graphsurgeon as gs

from lrx.core.drop import FEWEST_INPUTS, Drop
from lrx.core.outputs import OutputSpec, Shape, Values
from lrx.core.preprocessing import Preprocessing
from lrx.core.tensors import Array
from lrx.graph.editor import GraphEditor
from lrx.metrics.sums import RunningSums

Metrics = dict[str, float | None]  # by the name of a field of `Accuracy` or `Closeness`

MOST_UNEXPLAINED = 0.25  # of the output's variance


class TaskDefinition:
    """Shapes are those for one input. Every `output` and `reference` array is a batch of what `head` computes."""

    has_classes = False
    head_class_axis = 1
    takes_labels = True
    drop_needs_labels = False
    drops_in_any_output = False  # whether the drop is that of the worst output that the task fits
    no_drop_reason = "the task has no measure of a drop on this data. Leave the option out"

    # Recognising the output

    def fits(self, shape: Shape) -> bool:
        """Whether an output of this shape can have this task."""
        return True

    def is_suggested_by(self, shape: Shape, values: Values) -> bool:
        """Whether such an output is taken to have this task when nobody names one."""
        return False

    def count(self, spec: OutputSpec) -> int:
        """The number of classes, labels or values that the output holds."""
        return math.prod(spec.shape)

    def head(self, editor: GraphEditor, output: gs.Tensor, spec: OutputSpec, record: Preprocessing) -> gs.Variable:
        """Add the nodes that turn the model's own output into the float32 form that the other methods take."""
        return editor.cast(output, np.float32)

    # Metrics

    def add_labelled(self, sums: RunningSums, output: Array, labels: Array) -> None:
        """Add a batch to the sums that `accuracy` reads."""

    def accuracy(self, sums: RunningSums) -> Metrics:
        """The scores against the labels. Labels that the predictions show to be misnumbered are refused."""
        return {}

    def class_iou(self, sums: RunningSums) -> tuple[float | None, ...] | None:
        """Each class's intersection over union, in percent."""
        return None

    def add_compared(self, sums: RunningSums, output: Array, reference: Array) -> None:
        """Add a batch to the sums that `closeness` reads."""

    def closeness(self, sums: RunningSums) -> Metrics:
        return {}

    def same_labels(self, labels: Array, other: Array, order: Array) -> bool:
        """Whether two label arrays agree, given that class i of the first is class `order[i]` of the other."""
        return np.array_equal(np.where(labels < 0, labels, order[labels]), other)

    # The drop, which --max-drop limits

    def drop_terms(self, output: Array, reference: Array, labels: Array | None) -> Array | None:
        """[inputs, 2, ...]: what each input adds to the sums of the model and of the reference. None gives no drop."""
        return None

    def drop(self, sums: Array) -> float:
        """The drop, from `drop_terms` summed over the inputs."""
        return math.nan

    def drop_unit(self, labelled: bool) -> str:
        return "points"

    def expected_changes(self, output: Array, reference: Array) -> float:
        """How many of these inputs could be expected to change their prediction, where such changes are rare events."""
        return 0.0

    def inputs_needed(self, allowed: float) -> int:
        """The fewest inputs on which a search can tell a drop of `allowed` from a much larger one."""
        return 4 * FEWEST_INPUTS

    # When a rewritten model is wrecked

    def wrecking_drop(self, labelled: bool) -> float:
        """A model is wrecked if even the low end of its drop's interval is above this."""
        return math.inf

    def damage(self, drop: Drop | None, labelled: bool, closeness: Metrics, unexplained: float | None) -> str | None:
        """Why the model counts as wrecked, or None if it does not."""
        if drop and drop.low > self.wrecking_drop(labelled):
            return f"the drop is {drop}"
        return self.disagreement(closeness, unexplained)

    def disagreement(self, closeness: Metrics, unexplained: float | None) -> str | None:
        """Why the model is too far from its source whatever the labels say, or None if it is not."""
        if unexplained is not None and unexplained > MOST_UNEXPLAINED:
            return f"it disagrees with its source by {unexplained:.0%} of the output's variance"
        return None
